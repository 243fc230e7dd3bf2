#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/sudo.h"
#include "cli/commands.h"
#include "cli/common/cdp_relay.h"
#include "cli/common/print.h"
#include "cli/common/stdio.h"
#include "client/client.h"

static int print_cdp_url(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/browser", args->operands.items[0]);
    json_auto_t *browser = NULL;
    TRY(api_call("GET", path, NULL, &browser, err));
    args_get(args, "json") ? print_json(browser) : print_lines(str_from(json_text(browser, "cdp_url")));
    return 0;
}

static int fetch_screenshot(const Args *args, Buf *png, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}/browser/screenshot?full_page={}", args->operands.items[0],
                                 args_get(args, "full-page") ? "true" : "false");
    TRY(client_connect(&client, err));
    TRY(client_send(&client, "GET", path, STR(""), err));
    for (Str piece; TRY(client_read_piece(&client, &piece, err)) == 0 && piece.len > 0;)
        buf_append(png, piece);
    return 0;
}

static int write_for_caller(const char *path, Str bytes) {
    const FileOwner *caller = sudo_caller();
    bool is_new = !path_exists(path);
    _close_ int fd = TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0644));
    if (caller && is_new && fchown(fd, caller->uid, caller->gid) < 0 && errno != EPERM)
        return negative_errno();
    return write_all(fd, bytes);
}

static int save_screenshot(const Args *args, const char *file, Error *err) {
    _buf_ Buf png = {};
    bool to_stdout = streq(file, "-");
    if (to_stdout && isatty(STDOUT_FILENO))
        return fail(err, -EINVAL, "cannot write a PNG to a terminal; name a file, or redirect stdout");
    TRY(fetch_screenshot(args, &png, err));
    int r = to_stdout ? stdio_write(STDOUT_FILENO, buf_str(&png)) : write_for_caller(file, buf_str(&png));
    return r < 0 ? fail_code(err, r, "cannot write to %s", to_stdout ? "stdout" : file) : 0;
}

static int browser(const Args *args, Error *err) {
    const char *action = args->operands.items[1], *file = args->operands.items[2];
    if (streq(action, "cdp") && !file && !args_get(args, "full-page"))
        return print_cdp_url(args, err);
    if (streq(action, "relay") && !file && !args_get(args, "full-page") && !args_get(args, "json"))
        return cdp_relay_run(args->operands.items[0], err);
    if (streq(action, "screenshot") && file && !args_get(args, "json"))
        return save_screenshot(args, file, err);
    return fail(err, -EINVAL,
                "after the sandbox, write `cdp [--json]`, `relay` or `screenshot FILE [--full-page]`");
}

const CliCommand browser_command = {
    .name = "browser",
    .operands = "ID cdp|relay|screenshot [FILE]",
    .summary = "Print the browser's CDP URL, relay CDP and downloads to this machine, or save a screenshot",
    .example = "airlock browser web screenshot page.png --full-page",
    .options = {(const Option[]){{"full-page", 0, NULL, "capture the whole page, not just the visible part"},
                                 {}},
                json_options},
    .run = browser,
};
