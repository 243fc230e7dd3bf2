#include "setup/setup.h"

#include <sys/file.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "config/config.h"
#include "setup/firecracker_release.h"
#include "setup/kernel.h"
#include "setup/package_sources.h"
#include "setup/scratch.h"
#include "setup/stock_build.h"
#include "setup/suffix_list.h"
#include "vmm/vmm.h"

typedef struct {
    SetupOptions options;
    const VmmDriver *driver;
    Error driver_reason; /* why that driver was chosen */
} Setup;

/* Each step returns 1 if it did something. */

static int get_firecracker(const Setup *setup, Error *err) {
    int r = 0;
    if (setup->options.firecracker_folder)
        r = firecracker_copy(setup->options.firecracker_folder, err);
    else if (setup->options.firecracker_url || (setup->driver->has_jailer && !path_exists(HOME_FIRECRACKER)))
        r = firecracker_download(setup->options.firecracker_url, setup->options.firecracker_sha256, err);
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

static int pack_initrd(const Setup *setup, Error *err) {
    int r = initrd_install(err);
    if (r > 0)
        log_line("packed the guest init");
    return r;
}

static int build_template(const Setup *setup, Error *err) {
    if (!setup->options.rebuilds && stock_is_current(setup->options.template))
        return 0;
    log_line("building the template \"%s\", which takes a minute or two", setup->options.template->name);
    return stock_build(setup->options.template, err) ?: 1;
}

static int record_package_sources(const Setup *setup, Error *err) {
    if (package_sources_are_recorded())
        return 0;
    log_line("filling the groups \"packages\" and \"go\" from the package managers' settings");
    return package_sources_record(err) ?: 1;
}

/* A host that cannot reach Debian keeps the list that it has. */
static int get_suffix_list(const Setup *setup, Error *err) {
    if (setup->options.suffix_list)
        return suffix_list_copy(setup->options.suffix_list, err);
    if (!setup->options.rebuilds && suffix_list_is_fresh())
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
    int r = setup->options.take_snapshot(setup->options.template->name, err);
    if (r > 0)
        log_line("booted \"%s\" and took its snapshot", setup->options.template->name);
    return r;
}

static int clear_scratch(Error *err) {
    int r = remove_tree(AT_FDCWD, SETUP_SCRATCH);
    return r < 0 ? fail_code(err, r, "cannot clear %s/" SETUP_SCRATCH, home_path()) : 0;
}

static int run_steps(const Setup *setup, Error *err) {
    static int (*const steps[])(const Setup *, Error *) = {
        get_firecracker,        get_kernel,    pack_initrd,    build_template,
        record_package_sources, take_snapshot, get_suffix_list};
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
    setup->driver_reason = *err;

    /* Better to hear of a missing QEMU now than after the template has been built. */
    _free_ char *program = NULL;
    return setup->driver->has_jailer ? 0 : setup->driver->locate(&program, err);
}

int setup_run(const SetupOptions *options, Error *err) {
    Setup setup = {.options = *options};
    TRY(home_enter(err));
    _close_ int lock = open_at(AT_FDCWD, HOME_SETUP_LOCK, O_RDWR | O_CREAT, 0600);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(err, "cannot lock %s", home_path());
    TRY(choose_driver(&setup, err));
    int changes = run_steps(&setup, err);
    clear_scratch(NULL);
    TRY(changes);
    log_line("%s; sandboxes will use %s (%s): %s", changes ? "ready" : "nothing to do", setup.driver->name,
             setup.driver_reason.message, setup.driver->isolation);
    return 0;
}
