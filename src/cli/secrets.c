#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/tool.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/sandboxes.h"
#include "policy/secret.h"

/* One line, not shown. Ctrl-C ends the line instead of the process, so that the echo is put back. */
static int prompt(const char *name, const struct termios *normal, Buf *value) {
    struct termios quiet = *normal;
    quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)(ECHO | ISIG)) | ECHONL;
    quiet.c_cc[VEOL] = normal->c_cc[VINTR];
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet);
    fprintf(stderr, "Value of %s: ", name);
    ssize_t n = read(STDIN_FILENO, buf_reserve(value, SECRET_MAX_VALUE), SECRET_MAX_VALUE);
    int r = n < 0 ? negative_errno() : 0;
    tcsetattr(STDIN_FILENO, TCSAFLUSH, normal);
    buf_commit(value, (size_t)MAX(n, 0));
    return str_has(buf_str(value), (char)normal->c_cc[VINTR]) ? -EINTR : r;
}

static int read_value(const char *name, Buf *text, Str *ret, Error *err) {
    struct termios terminal;
    int r = tcgetattr(STDIN_FILENO, &terminal) == 0 ? prompt(name, &terminal, text)
                                                    : read_all(STDIN_FILENO, SECRET_MAX_VALUE + 2, text);
    if (r < 0 && r != -EFBIG)
        return fail_code(err, r, "cannot read the secret's value from stdin");
    *ret = buf_str(text);
    if (str_strip_suffix(ret, STR("\n")))
        str_strip_suffix(ret, STR("\r"));
    return secret_value_check(*ret, err);
}

static int set(const Args *args, Error *err) {
    const char *name = args->operands.items[0];
    _strv_ Strv texts = args_all(args, "to");
    json_auto_t *destinations = NULL;
    TRY(secret_name_check(name, err));
    TRY(text_list(&texts, "a destination", &destinations, err));
    TRY(destinations_check(destinations, err));

    _buf_ Buf text = {};
    Str value;
    TRY(read_value(name, &text, &value, err));
    _free_ char *path = api_path("/v1/secrets/{}", name);
    return api_call("PUT", path, json_pack("{ss%, sO}", "value", value.ptr, value.len, "to", destinations),
                    NULL, err);
}

const CliCommand secret_set_command = {
    .name = "secret set",
    .operands = "NAME",
    .summary = "Store a secret, read from stdin, with the places it may be sent",
    .example = "printf %s \"$TOKEN\" | airlock secret set GITHUB_TOKEN --to github.com=basic:x-access-token",
    .options = {(const Option[]){
        {"to", 0, "DEST",
         "HOST[:PORT][/PATH][=FORM], where FORM is bearer, header:NAME or basic:USER; repeatable"},
        {},
    }},
    .run = set,
};

static int list(const Args *args, Error *err) {
    json_auto_t *secrets = NULL;
    TRY(api_list("/v1/secrets?", "secrets", &secrets, err));
    print_list(args, secrets, ARGV("name", "updated", "to"));
    return 0;
}

const CliCommand secret_ls_command = {
    .name = "secret ls",
    .operands = "",
    .summary = "List the secrets and their destinations, never their values",
    .example = "airlock secret ls",
    .options = {json_options},
    .run = list,
};

static int remove_secrets(const Args *args, Error *err) {
    return remove_each("/v1/secrets/{}", &args->operands, err);
}

const CliCommand secret_rm_command = {
    .name = "secret rm",
    .operands = "NAME...",
    .summary = "Remove secrets, from running sandboxes too",
    .example = "airlock secret rm GITHUB_TOKEN",
    .run = remove_secrets,
};
