#include "base/sudo.h"

#include <pwd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/str.h"

const FileOwner *sudo_caller(void) {
    static FileOwner caller;
    uint64_t uid, gid;
    if (geteuid() != 0 || str_to_u64(str_from(getenv("SUDO_UID")), UINT32_MAX - 1, &uid) < 0 ||
        str_to_u64(str_from(getenv("SUDO_GID")), UINT32_MAX - 1, &gid) < 0 || uid == 0)
        return NULL;
    caller = (FileOwner){(uid_t)uid, (gid_t)gid};
    return &caller;
}

char *caller_home(void) {
    const FileOwner *caller = sudo_caller();
    const struct passwd *account = caller ? getpwuid(caller->uid) : NULL;
    const char *home = account ? account->pw_dir : getenv("HOME");
    return home ? realpath(home, NULL) : NULL;
}
