#include "guest/account.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"

enum {
    MAX_GROUPS = 256
};

DEFINE_CLEANUP(FILE *, fclose)

static char *starting_folder;

static int find_user(const char *user, Account *ret, Error *err) {
    uint64_t number = 0;
    bool numeric = streq(user, "root") || str_to_u64(str_from(user), UINT32_MAX - 1, &number) == 0;
    Account account = {.uid = (uid_t)number, .home = "/", .shell = "/bin/sh"};
    STR_COPY(account.name, str_from(user));

    _cleanup_(fclosep) FILE *file = fopen("/etc/passwd", "re");
    const struct passwd *entry = NULL;
    while (file && (entry = fgetpwent(file)) &&
           !(numeric ? entry->pw_uid == number : streq(entry->pw_name, user))) {
    }
    if (!entry && !numeric)
        return fail(err, -EUSERS, "the sandbox has no user \"%.64s\"; name one from its /etc/passwd", user);
    if (entry) {
        account.uid = entry->pw_uid;
        account.gid = entry->pw_gid;
        STR_COPY(account.name, str_from(entry->pw_name));
        STR_COPY(account.home, str_from(entry->pw_dir));
        STR_COPY(account.shell, str_from(entry->pw_shell));
    }
    *ret = account;
    return 0;
}

static int find_group(const char *group, gid_t *ret, Error *err) {
    uint64_t number = 0;
    bool is_known = streq(group, "root") || str_to_u64(str_from(group), UINT32_MAX - 1, &number) == 0;
    _cleanup_(fclosep) FILE *file = is_known ? NULL : fopen("/etc/group", "re");
    for (const struct group *entry; !is_known && file && (entry = fgetgrent(file));)
        if ((is_known = streq(entry->gr_name, group)))
            number = entry->gr_gid;
    if (!is_known)
        return fail(err, -EINVAL, "the sandbox has no group \"%.64s\"; name one from its /etc/group", group);
    *ret = (gid_t)number;
    return 0;
}

int account_find(const char *user, Account *ret, Error *err) {
    Str name, group;
    str_cut(str_from(user), ':', &name, &group);
    _free_ char *user_alone = str_dup(name), *group_alone = str_dup(group);
    TRY(find_user(user_alone, ret, err));
    return *group_alone ? find_group(group_alone, &ret->gid, err) : 0;
}

void account_set_folder(Str path) {
    free(starting_folder);
    starting_folder = path.len ? str_dup(path) : NULL;
}

char *account_resolve(const Account *account, Str path) {
    if (path.len == 0)
        return xstrdup(starting_folder ?: path_exists(account->home) ? account->home : "/");
    bool is_absolute = path.ptr[0] == '/';
    if (!str_strip_prefix(&path, STR("~/")) && str_equal(path, STR("~")))
        path = STR("");
    _free_ char *whole = xasprintf("%s/%.*s", is_absolute ? "" : account->home, (int)path.len, path.ptr);
    _free_ char *clean = path_clean(str_from(whole));
    return xasprintf("/%s", clean);
}

int account_assume(const Account *account, Error *err) {
    gid_t groups[MAX_GROUPS] = {account->gid};
    size_t n_groups = 1;
    _cleanup_(fclosep) FILE *file = fopen("/etc/group", "re");
    for (const struct group *entry; file && (entry = fgetgrent(file));)
        for (char **member = entry->gr_mem; *member && n_groups < MAX_GROUPS; member++)
            if (streq(*member, account->name))
                groups[n_groups++] = entry->gr_gid;

    if (setgroups(n_groups, groups) < 0 || setgid(account->gid) < 0 || setuid(account->uid) < 0)
        return fail_errno(err, "cannot become %s", account->name);
    return chdir(starting_folder ?: account->home) < 0 && chdir("/") < 0 ? fail_errno(err, "cannot enter /")
                                                                         : 0;
}

typedef struct {
    unsigned id;
    char name[64];
} LastName;

/* Both files begin each line with NAME:PASSWORD:ID. A listing asks for the same one again and again. */
static const char *name_in(const char *path, unsigned id, LastName *last) {
    if (last->name[0] && last->id == id)
        return last->name;
    _buf_ Buf text = {};
    last->id = id;
    snprintf(last->name, sizeof(last->name), "%u", id);
    read_file(AT_FDCWD, path, 4 * MIB, &text);
    for (Str rest = buf_str(&text), line, name, part; str_next(&rest, '\n', &line);) {
        if (str_next(&line, ':', &name) && str_next(&line, ':', &part) && str_next(&line, ':', &part) &&
            str_equal(part, str_from(last->name))) {
            STR_COPY(last->name, name);
            break;
        }
    }
    return last->name;
}

const char *user_name(uid_t uid) {
    static LastName last;
    return name_in("/etc/passwd", uid, &last);
}

const char *group_name(gid_t gid) {
    static LastName last;
    return name_in("/etc/group", gid, &last);
}
