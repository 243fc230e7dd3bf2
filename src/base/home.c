#include "base/home.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

#define FORMAT "airlock-home 2\n"
#define OLD_FORMAT "airlock-home 1\n"

const char *home_path(void) {
    return getenv_nonempty("AIRLOCK_HOME") ?: DEFAULT_HOME;
}

int require_root(const char *action, Error *err) {
    return geteuid() == 0 ? 0 : fail(err, -EPERM, "%s needs root; run it again with sudo", action);
}

bool home_format_is_known(Str text) {
    return str_equal(text, STR(FORMAT)) || str_equal(text, STR(OLD_FORMAT));
}

static int check_format(Error *err) {
    _buf_ Buf format = {};
    _close_ int folder = open_folder(AT_FDCWD, ".");
    flock(folder, LOCK_EX); /* two commands may both find the home new */
    int r = read_file(AT_FDCWD, HOME_FORMAT, 256, &format);
    if (r == -ENOENT)
        r = write_file_atomically(HOME_FORMAT, STR(FORMAT), 0644);
    else if (r >= 0 && strncmp(buf_cstr(&format), HOME_SEAL, strlen(HOME_SEAL)) == 0)
        return fail(err, HOME_IS_SEALED,
                    "%s has been moved into a fleet; use the fleet, or if `airlock control --import` failed, "
                    "run it again",
                    home_path());
    else if (r >= 0 && !home_format_is_known(buf_str(&format)))
        return fail(err, -EPROTO, "%s was written by a newer Airlock; upgrade this one", home_path());
    return r < 0 ? fail_code(err, r, "cannot use %s/" HOME_FORMAT, home_path()) : 0;
}

int home_enter(Error *err) {
    umask(022);
    int r = make_folders(home_path(), 0755);
    if (r < 0)
        return fail_code(err, r, "cannot make %s", home_path());

    /* From here on the path must not depend on the working folder. */
    _free_ char *path = realpath(home_path(), NULL);
    struct stat status;
    if (!path || chdir(path) < 0 || stat(".", &status) < 0 || setenv("AIRLOCK_HOME", path, 1) < 0)
        return fail_errno(err, "cannot enter %s", home_path());

    /* Root runs programs from here, so whoever could write here would be root. */
    if (geteuid() != 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return check_format(err);
    if (geteuid() != 0)
        return fail(err, -EPERM, "%s is not this user's alone; set AIRLOCK_HOME to a folder that is", path);
    if (status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(err, -EPERM,
                    "%s can be changed by users other than root; run `chown root %s` and `chmod go-w %s`",
                    path, path, path);
    if (chmod(".", status.st_mode | S_IXGRP | S_IXOTH) < 0)
        return fail_errno(err, "cannot open %s to Airlock's processes", path);
    return check_format(err);
}

/* What a home of version 1 holds is read as it is, so nothing else has to change. The two texts are of one
 * length and lie in one sector, so the write is atomic, and needs no space on a full disk. */
int home_upgrade(Error *err) {
    _buf_ Buf format = {};
    int r = read_file(AT_FDCWD, HOME_FORMAT, 256, &format);
    if (r == 0 && str_equal(buf_str(&format), STR(OLD_FORMAT))) {
        _close_ int file = open_at(AT_FDCWD, HOME_FORMAT, O_WRONLY | O_SYNC, 0);
        r = file < 0 ? file : write_all(file, STR(FORMAT));
    }
    return r < 0 ? fail_code(err, r, "cannot upgrade %s/" HOME_FORMAT, home_path()) : 0;
}

int home_unseal(Error *err) {
    int r = write_file_atomically(HOME_FORMAT, STR(FORMAT), 0644);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_FORMAT, home_path()) : 0;
}
