/* `airlock backup` and `airlock restore`. Both hold the home's lock, so no server runs meanwhile. */
#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/tool.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "launcher/jail.h"
#include "launcher/prepare.h"

#define UNPACKED "restoring"

/* The vault comes last: a home that has one is never restored into. */
static const char *const contents[] = {HOME_FORMAT,  HOME_CONFIG, HOME_IMAGES, HOME_FIRECRACKER,
                                       HOME_SOURCES, HOME_STATE,  HOME_VAULT};

/* The lock lasts as long as this process. A server that started itself is stopped; the next command starts
 * another. */
static int take_home(const char *action, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(require_root(action, err));
    TRY(home_enter(err));
    unsetenv("AIRLOCK_URL");
    unsetenv("AIRLOCK_API_KEY");
    if (client_connect_existing(&client, NULL) == 0 && client.is_background)
        TRY(client_stop_server(&client, err));
    TRY(home_lock(err));
    return 0;
}

/* For use from within the home. The caller frees it. */
static char *from_here(const char *path) {
    _free_ char *here = getcwd(NULL, 0);
    return *path == '/' || !here ? xstrdup(path) : xasprintf("%s/%s", here, path);
}

static int check_at_rest(Error *err) {
    _strv_ Strv ids = {};
    jails_list(&ids);
    if (ids.count > 0)
        return fail(
            err, -EBUSY,
            "the sandbox %s%s is in memory, so its disk is changing; run `airlock suspend` on each first",
            ids.items[0], ids.count > 1 ? ", among others," : "");
    return 0;
}

static int write_archive(const char *path, Error *err) {
    _strv_ Strv argv = {};
    _close_ int file = open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file < 0)
        return fail_code(err, file, "cannot write %s", path);
    STRV_ADD(&argv, "tar", "--create", "--sparse", "--numeric-owner", "--force-local", "--file", path,
             "--anchored", "--exclude", HOME_SNAPSHOTS, "--exclude", HOME_DRAFTS, "--exclude",
             HOME_BUILD_CACHE);
    FOR_EACH(name, contents)
        if (path_exists(*name))
            STRV_ADD(&argv, *name);
    return tool_run(&(Tool){.argv = (const char *const *)argv.items, .timeout = DAY}, err);
}

static int back_up(const Args *args, Error *err) {
    _free_ char *path = from_here(args->operands.items[0]),
                *draft = xasprintf("%s.partial-%d", path, getpid());
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "%s is not a plain file; name one", path);
    TRY(take_home("`airlock backup`", err));
    if (!path_exists(HOME_VAULT))
        return fail(err, -ENOENT, "%s holds nothing yet; set AIRLOCK_HOME to the home that you mean",
                    home_path());
    TRY(check_at_rest(err));
    int r = write_archive(draft, err);
    if (r >= 0 && (r = rename_durably(draft, path)) < 0)
        error_format_errno(err, r, "cannot write %s", path);
    unlink(draft);
    TRY(r);
    log_line("wrote %s, which holds every secret; keep it as safe as the home", path);
    return 0;
}

static int check_archive(const char *path, Error *err) {
    _buf_ Buf ours = {}, theirs = {};
    read_file(AT_FDCWD, HOME_FORMAT, KIB, &ours);
    if (read_file(AT_FDCWD, UNPACKED "/" HOME_FORMAT, KIB, &theirs) < 0 ||
        !path_exists(UNPACKED "/" HOME_VAULT))
        return fail(err, -EINVAL, "%s is not a whole backup; name a file that `airlock backup` wrote", path);
    if (!str_equal(buf_str(&ours), buf_str(&theirs)))
        return fail(err, -EPROTO, "%s was written by a newer Airlock; upgrade this one", path);
    return 0;
}

static int move_into_place(const char *name, Error *err) {
    _free_ char *from = xasprintf(UNPACKED "/%s", name);
    if (!path_exists(from) || (streq(name, HOME_CONFIG) && path_exists(name)))
        return 0;
    int r = remove_tree(AT_FDCWD, name) ?: rename_durably(from, name);
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), name) : 0;
}

static int unpack(const char *path, Error *err) {
    int r = remove_tree(AT_FDCWD, UNPACKED) ?: make_folder(AT_FDCWD, UNPACKED, 0700);
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", home_path());
    TRY(tool_run(&(Tool){.argv = ARGV("tar", "--extract", "--numeric-owner", "--force-local", "--file", path,
                                      "--directory", UNPACKED),
                         .timeout = DAY},
                 err));
    TRY(check_archive(path, err));
    _close_ int folder = open_folder(AT_FDCWD, UNPACKED);
    if (syncfs(folder) < 0)
        return fail_errno(err, "cannot write to %s", home_path());
    FOR_EACH(name, contents)
        TRY(move_into_place(*name, err));
    return 0;
}

static int restore(const Args *args, Error *err) {
    _free_ char *path = from_here(args->operands.items[0]);
    TRY(take_home("`airlock restore`", err));
    if (path_exists(HOME_VAULT) || (path_exists(HOME_STATE) && !path_exists(UNPACKED)))
        return fail(err, -EEXIST, "%s is in use already; move it aside, or set AIRLOCK_HOME to a new folder",
                    home_path());
    int r = unpack(path, err);
    remove_tree(AT_FDCWD, UNPACKED);
    return r;
}

const CliCommand backup_commands[] = {
    {
        .name = "backup",
        .operands = "FILE",
        .summary = "Write the whole home to a file, while no sandbox is in memory",
        .example = "sudo airlock backup /srv/backups/airlock.tar",
        .run = back_up,
    },
    {
        .name = "restore",
        .operands = "FILE",
        .summary = "Fill a new home from such a file",
        .example = "sudo airlock restore /srv/backups/airlock.tar",
        .run = restore,
    },
    {},
};
