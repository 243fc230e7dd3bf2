#include "guest/modules.h"

#include <linux/module.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/module_index.h"
#include "guest/programs.h"

#define BOOT_MODULES "/boot-modules"
#define MODULES OWN_FOLDER "/modules"
#define MAX_INDEX (16 * MIB)

/* Other distributions give every user these. */
static const char *const public_devices[] = {"/dev/fuse", "/dev/net/tun"};

static int load(int folder, const char *path, int flags) {
    _close_ int module = TRY(open_at(folder, path, O_RDONLY, 0));
    return syscall(SYS_finit_module, module, "", flags) < 0 && errno != EEXIST ? negative_errno() : 0;
}

/* The files are named so that each module sorts after those that it needs. */
int modules_load_for_boot(Error *err) {
    _strv_ Strv names = {};
    _close_ int folder = open_folder(AT_FDCWD, BOOT_MODULES);
    if (folder < 0 || list_folder(folder, ".", &names) < 0)
        return fail_errno(err, "cannot list the modules");
    for (size_t i = 0; i < names.count; i++) {
        int r = load(folder, names.items[i], 0);
        if (r < 0)
            return fail_code(err, r, "cannot load %s", names.items[i]);
    }
    remove_tree(AT_FDCWD, BOOT_MODULES);
    return 0;
}

/* Opening one of these devices is what loads its module. A line is `MODULE DEVICE cMAJOR:MINOR`. */
static void make_devices(void) {
    _buf_ Buf table = {};
    read_file(AT_FDCWD, MODULES "/modules.devname", MAX_INDEX, &table);
    for (Str rest = buf_str(&table), line, module, name; str_next(&rest, '\n', &line);) {
        if (!str_next(&line, ' ', &module) || !str_next(&line, ' ', &name) ||
            !str_strip_prefix(&line, STR("c")))
            continue;
        _free_ char *path = xasprintf("/dev/%.*s", STR_ARG(name));
        _free_ char *folder = str_dup((Str){path, (size_t)(strrchr(path, '/') - path)});
        make_folders(folder, 0755);
        mknod(path, S_IFCHR | 0600,
              makedev(str_number_after(line, STR("")), str_number_after(line, STR(":"))));
    }
    FOR_EACH(device, public_devices)
        chmod(*device, 0666);
}

void modules_enable(void) {
    write_setting(AT_FDCWD, "/proc/sys/kernel/modprobe", OWN_PROGRAMS "/modprobe");
    make_devices();
}

void modules_mount(void) {
    struct utsname system;
    uname(&system);
    _free_ char *folder = xasprintf("/lib/modules/%s", system.release);
    if (path_exists("/lib") && make_folders(folder, 0755) == 0)
        mount(MODULES, folder, NULL, MS_BIND, NULL);
}

/* The kernel runs it as `modprobe -q -- NAME`. */
int modprobe_main(char **argv) {
    _buf_ Buf dependencies = {}, aliases = {};
    _strv_ Strv files = {};
    _close_ int folder = open_folder(AT_FDCWD, MODULES);
    read_file(folder, "modules.dep", MAX_INDEX, &dependencies);
    read_file(folder, "modules.alias", MAX_INDEX, &aliases);
    while (argv[1])
        argv++;
    module_index_find(&(ModuleIndex){buf_str(&dependencies), buf_str(&aliases)}, *argv, &files);

    /* One that fails does not stop the rest: of the modules that share an alias, some may be for another
     * processor. The kernel checks for itself whether it got what it wanted. */
    size_t n_loaded = 0;
    for (size_t i = 0; i < files.count; i++)
        n_loaded += load(folder, files.items[i], MODULE_INIT_COMPRESSED_FILE) == 0;
    return n_loaded == 0;
}
