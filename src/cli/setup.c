/* `airlock setup`. Each step builds in a scratch folder and ends with one rename, so it has either been
 * done or not, and running setup again is always safe. */
#include <sys/file.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "cli/commands.h"
#include "client/client.h"
#include "config/config.h"
#include "setup/debian.h"
#include "setup/firecracker_release.h"
#include "setup/initrd.h"
#include "setup/kernel.h"
#include "setup/package_sources.h"
#include "setup/stock_build.h"
#include "setup/suffix_list.h"
#include "vmm/vmm.h"

#define SETUP_LOCK "setup.lock"

typedef struct {
    const char *folder, *url, *sha256; /* where Firecracker comes from */
    const char *suffix_list;
    const StockTemplate *template;
    bool rebuilds;
    const VmmDriver *driver;
    Error why;
} Setup;

/* Each step returns 1 if it did something. */

static int get_firecracker(const Setup *setup, Error *err) {
    int r = 0;
    if (setup->folder)
        r = firecracker_copy(setup->folder, err);
    else if (setup->url || (setup->driver->has_jailer && !path_exists(HOME_FIRECRACKER)))
        r = firecracker_download(setup->url, setup->sha256, err);
    if (r > 0)
        log_line("installed Firecracker");
    return r;
}

static int get_kernel(const Setup *setup, Error *err) {
    if (kernel_is_installed())
        return 0;
    log_line("getting Debian's kernel");
    return kernel_install(err) ?: 1;
}

static int pack_agent(const Setup *setup, Error *err) {
    int r = initrd_install(err);
    if (r > 0)
        log_line("packed the guest agent");
    return r;
}

static int build_template(const Setup *setup, Error *err) {
    if (!setup->rebuilds && stock_is_current(setup->template))
        return 0;
    log_line("building the template \"%s\", which takes a minute or two", setup->template->name);
    return stock_build(setup->template, err) ?: 1;
}

static int find_packages(const Setup *setup, Error *err) {
    if (path_exists(HOME_PACKAGES))
        return 0;
    log_line("filling the group \"packages\" from this host's apt, pip and npm");
    return packages_record(err) ?: 1;
}

/* A host that cannot reach Debian keeps the list that it has. */
static int get_suffix_list(const Setup *setup, Error *err) {
    if (setup->suffix_list)
        return suffix_list_copy(setup->suffix_list, err);
    if (!setup->rebuilds && suffix_list_is_fresh())
        return 0;
    log_line("getting the public suffix list from Debian's stable release");
    Error why;
    int r = suffix_list_download(&why);
    if (r >= 0)
        return r;
    if (!suffix_list_is_installed())
        return fail(err, r,
                    "cannot get the public suffix list (%s); download public_suffix_list.dat from "
                    "publicsuffix.org, and give it with --suffix-list",
                    why.message);
    log_line("keeping the public suffix list that this home has: %s", why.message);
    return 0;
}

static int take_snapshot(const Setup *setup, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *reply = NULL;
    _free_ char *path = api_path("/v1/templates/{}/snapshots", setup->template->name);
    TRY(client_connect(&client, err));
    int r = client_call(&client, "POST", path, NULL, &reply, err);
    if (client.started_server)
        client_stop_server(&client, NULL);
    TRY(r);
    bool built = json_is_true(json_object_get(reply, "built"));
    if (built)
        log_line("booted \"%s\" and took its snapshot", setup->template->name);
    return built;
}

static int clear_scratch(Error *err) {
    int r = remove_tree(AT_FDCWD, SETUP_SCRATCH);
    return r < 0 ? fail_code(err, r, "cannot clear %s/" SETUP_SCRATCH, home_path()) : 0;
}

static int run_steps(const Setup *setup, Error *err) {
    static int (*const steps[])(const Setup *, Error *) = {get_firecracker, get_kernel,    pack_agent,
                                                           build_template,  find_packages, take_snapshot,
                                                           get_suffix_list};
    int changes = 0;
    FOR_EACH(step, steps) {
        TRY(clear_scratch(err));
        if (make_folder(AT_FDCWD, HOME_IMAGES, 0755) < 0 || make_folder(AT_FDCWD, SETUP_SCRATCH, 0700) < 0)
            return fail_errno(err, "cannot write to %s", home_path());
        changes += TRY((*step)(setup, err));
    }
    return changes;
}

static int choose_driver(Setup *setup, Error *err) {
    _buf_ Buf text = {};
    _config_ Config config = {};
    TRY(config_read(&text, err));
    TRY(config_parse(buf_str(&text), &config, err));
    TRY(vmm_choose(config.vmm, false, &setup->driver, err));
    setup->why = *err;

    /* Better to hear of a missing QEMU now than after the template has been built. */
    _free_ char *program = NULL;
    return setup->driver->has_jailer ? 0 : setup->driver->locate(&program, err);
}

static int choose_template(Setup *setup, const char *name, Error *err) {
    _buf_ Buf names = {};
    if ((setup->template = stock_find(name)))
        return 0;
    for (const StockTemplate *stock = stock_templates; stock->name; stock++)
        buf_printf(&names, "%s%s", buf_len(&names) ? ", " : "", stock->name);
    return fail(err, -ENOENT, "no template \"%.64s\" comes with Airlock; give --template one of: %s", name,
                buf_cstr(&names));
}

static int check_options(const Setup *setup, Error *err) {
    if (setup->folder && setup->url)
        return fail(err, -EINVAL, "--firecracker and --firecracker-url contradict each other; give one");
    if (setup->sha256 && (!setup->url || strlen(setup->sha256) != 64))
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
    Setup setup = {.folder = folder,
                   .suffix_list = suffix_list,
                   .url = args_get(args, "firecracker-url"),
                   .sha256 = args_get(args, "firecracker-sha256"),
                   .rebuilds = args_get(args, "rebuild")};
    TRY(choose_template(&setup, args_get(args, "template") ?: BASE_TEMPLATE, err));
    TRY(check_options(&setup, err));
    TRY(require_root("`airlock setup`", err));
    TRY(home_enter(err));
    unsetenv("AIRLOCK_URL"); /* setup concerns this home, as its operator */
    unsetenv("AIRLOCK_API_KEY");

    _close_ int lock = open_at(AT_FDCWD, SETUP_LOCK, O_RDWR | O_CREAT, 0600);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(err, "cannot lock %s", home_path());
    TRY(choose_driver(&setup, err));
    int changes = run_steps(&setup, err);
    clear_scratch(NULL);
    TRY(changes);
    log_line("%s; sandboxes will use %s (%s): %s", changes ? "ready" : "nothing to do", setup.driver->name,
             setup.why.message, setup.driver->isolation);
    return 0;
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
