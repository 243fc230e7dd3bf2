#include "guest/programs.h"

#include <sys/mount.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"

#define IN_INITRAMFS "/airlock"

int own_folder_prepare(Error *err) {
    static const char *const names[] = {"modprobe", "runc", "crun", "untrust"}; /* see main.c */
    make_folder(AT_FDCWD, IN_INITRAMFS "/bin", 0755);
    FOR_EACH(name, names) {
        _free_ char *path = xasprintf(IN_INITRAMFS "/bin/%s", *name);
        if (link("/init", path) < 0)
            return fail_errno(err, "cannot make %s", path);
    }
    int tree = open_tree(AT_FDCWD, IN_INITRAMFS, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 ? fail_errno(err, "cannot keep " IN_INITRAMFS) : tree;
}

char *image_program_find(const char *name) {
    struct stat own = {}, found;
    stat(OWN_PROGRAMS "/runc", &own);
    for (Str rest = STR(SYSTEM_PATH), folder; str_next(&rest, ':', &folder);) {
        _free_ char *path = xasprintf("%.*s/%s", STR_ARG(folder), name);
        if (stat(path, &found) == 0 && S_ISREG(found.st_mode) && !is_same_inode(&own, &found))
            return TAKE(path);
    }
    return NULL;
}

bool image_has_program(const char *name) {
    _free_ char *path = image_program_find(name);
    return path;
}
