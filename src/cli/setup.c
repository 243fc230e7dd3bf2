/* `airlock setup`. setup/setup.h has its steps. */
#include "cli/setup.h"

#include <stdio.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "cli/commands.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "setup/firecracker_release.h"
#include "setup/setup.h"

static int take_snapshot(const char *template, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *reply = NULL;
    _free_ char *path = api_path("/v1/templates/{}/snapshots", template);
    TRY(client_connect(&client, err));
    int r = client_call(&client, "POST", path, NULL, &reply, err);
    if (client.started_server)
        client_stop_server(&client, NULL);
    TRY(r);
    return json_is_true(json_object_get(reply, "built"));
}

static int choose_template(SetupOptions *options, const char *name, Error *err) {
    _buf_ Buf names = {};
    if ((options->template = stock_find(name)))
        return 0;
    for (const StockTemplate *stock = stock_templates; stock->name; stock++)
        buf_printf(&names, "%s%s", buf_len(&names) ? ", " : "", stock->name);
    return fail(err, -ENOENT, "no template \"%.64s\" comes with Airlock; give --template one of: %s", name,
                buf_cstr(&names));
}

static int check_options(const SetupOptions *options, Error *err) {
    if (options->firecracker_folder && options->firecracker_url)
        return fail(err, -EINVAL, "--firecracker and --firecracker-url contradict each other; give one");
    if (options->firecracker_sha256 &&
        (!options->firecracker_url || strlen(options->firecracker_sha256) != 64))
        return fail(err, -EINVAL,
                    "--firecracker-sha256 takes 64 hex digits, and goes with --firecracker-url");
    return 0;
}

static int setup(const Args *args, Error *err) {
    const char *given = args_get(args, "firecracker");
    _free_ char *folder = given ? realpath(given, NULL) : NULL;
    if (given && !folder)
        return fail(err, -ENOENT, "there is no folder %s; name one that holds `firecracker` and `jailer`",
                    given);
    given = args_get(args, "suffix-list");
    _free_ char *suffix_list = given ? realpath(given, NULL) : NULL;
    if (given && !suffix_list)
        return fail(err, -ENOENT, "there is no file %s; name a copy of public_suffix_list.dat", given);
    SetupOptions options = {.take_snapshot = take_snapshot,
                            .firecracker_folder = folder,
                            .suffix_list = suffix_list,
                            .firecracker_url = args_get(args, "firecracker-url"),
                            .firecracker_sha256 = args_get(args, "firecracker-sha256"),
                            .rebuilds = args_get(args, "rebuild")};
    TRY(choose_template(&options, args_get(args, "template") ?: BASE_TEMPLATE, err));
    TRY(check_options(&options, err));
    TRY(require_root("`airlock setup`", err));
    unsetenv("AIRLOCK_URL"); /* setup concerns this home, as its operator */
    unsetenv("AIRLOCK_API_KEY");
    return setup_run(&options, err);
}

const CliCommand setup_command = {
    .name = "setup",
    .operands = "",
    .summary = "Get the kernel and Firecracker, and build a stock template",
    .example = "sudo airlock setup",
    .options = {(const Option[]){
        {"template", 0, "NAME", "the stock template to build and boot (default: base)"},
        {"rebuild", 0, NULL, "build it again, with Debian's latest packages"},
        {"firecracker", 0, "DIR", "use the `firecracker` and `jailer` in this folder"},
        {"firecracker-url", 0, "URL",
         "download the release archive from here (default: " FIRECRACKER_VERSION " from GitHub)"},
        {"firecracker-sha256", 0, "HEX", "that archive's digest, if it is not the pinned release"},
        {"suffix-list", 0, "FILE", "use this public suffix list (default: that of Debian's stable release)"},
        {},
    }},
    .run = setup,
};

static bool is_operator(void) {
    return geteuid() == 0 && !endpoint_url() && !getenv("AIRLOCK_API_KEY");
}

static bool is_built(const char *name) {
    _free_ char *folder = xasprintf("%s/" HOME_TEMPLATES "/%s", home_path(), name);
    return path_exists(folder);
}

static void show_progress(Str line) {
    fprintf(stderr, "%.*s\n", (int)line.len, line.ptr);
}

/* In a process of its own, as setup moves into the home. */
int setup_stock_template(const char *name, bool rebuilds, Error *err) {
    if (!is_operator())
        return fail(
            err, -EPERM,
            "\"%s\" is common to all tenants; run `sudo airlock setup --template %s` on the server's host",
            name, name);
    const Subprocess setup = {
        .argv = ARGV("/proc/self/exe", "setup", "--template", name, rebuilds ? "--rebuild" : NULL),
        .on_line = show_progress,
        .timeout = DAY};
    int r = subprocess_run(&setup, NULL);
    return r < 0 ? fail(err, r, "cannot build the template \"%s\", for the reason above", name) : 0;
}

int setup_missing_template(const json_t *request, Error *err) {
    const char *name = json_text(request, "template");
    bool is_missing = stock_find(name) && is_operator() && is_built(BASE_TEMPLATE) && !is_built(name);
    return is_missing ? setup_stock_template(name, false, err) : 0;
}
