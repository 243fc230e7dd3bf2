#include "copy/git.h"

#include <inttypes.h>
#include <pwd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/strv.h"
#include "base/sudo.h"

#define GIT_TIMEOUT (10 * MINUTE)
#define UNLIMITED_TIMEOUT (120 * MINUTE)
#define MAX_MEMORY (4 * GIB)
#define MAX_FILE (4 * GIB)
#define MAX_OUTPUT (256 * MIB) /* which is kept in memory */

static void add_environment(Strv *argv, GitRepository repository) {
    static const char *const inherited[] = {"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
                                            "GIT_CONFIG_NOSYSTEM"};

    /* With no protocol allowed, a partial clone cannot fetch what it lacks, which would run ssh or a helper.
     */
    STRV_ADD(argv, "env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin",
             "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1", "GIT_TRACE2=0", "GIT_TRACE2_EVENT=0",
             "GIT_TRACE2_PERF=0");
    if (repository.index)
        strv_addf(argv, "GIT_INDEX_FILE=%s", repository.index);
    if (repository.is_scratch) {
        STRV_ADD(argv, "HOME=/nonexistent", "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1");
        return;
    }
    _free_ char *home = caller_home();
    strv_addf(argv, "HOME=%s", home ?: "/nonexistent");
    FOR_EACH(name, inherited)
        if (getenv(*name))
            strv_addf(argv, "%s=%s", *name, getenv(*name));
}

static void add_limit(Strv *argv, const char *option, int resource, uint64_t limit) {
    struct rlimit present = {limit, limit};
    getrlimit(resource, &present);
    strv_addf(argv, "%s=%" PRIu64, option, MIN(limit, (uint64_t)present.rlim_cur));
}

static void add_owner(Strv *argv, const char *git_dir) {
    struct stat status;
    if (geteuid() != 0 || stat(git_dir, &status) < 0 || status.st_uid == 0)
        return;
    STRV_ADD(argv, "setpriv", getpwuid(status.st_uid) ? "--init-groups" : "--clear-groups");
    strv_addf(argv, "--reuid=%u", status.st_uid);
    strv_addf(argv, "--regid=%u", status.st_gid);
}

int git_run_with(GitRepository repository, const char *const *arguments, Subprocess streams, Error *err) {
    _strv_ Strv argv = {};
    bool is_limited = repository.is_scratch && !repository.is_unlimited;
    add_environment(&argv, repository);
    if (repository.as_owner)
        add_owner(&argv, repository.git_dir);
    if (is_limited) {
        STRV_ADD(&argv, "prlimit", "--core=0");
        add_limit(&argv, "--data", RLIMIT_DATA, MAX_MEMORY);
        add_limit(&argv, "--fsize", RLIMIT_FSIZE, streams.output ? MAX_OUTPUT : MAX_FILE);
    }

    /* With --git-dir, git does not refuse a repository that another user owns. */
    STRV_ADD(&argv, "git", "-c", "core.fsmonitor=", "--git-dir", repository.git_dir);
    if (repository.work_tree)
        STRV_ADD(&argv, "--work-tree", repository.work_tree);
    strv_extend(&argv, arguments);

    /* With no work tree, git takes its working folder for one, and looks for attributes there. */
    streams.argv = (const char *const *)argv.items;
    streams.folder = repository.work_tree ?: repository.is_scratch ? repository.git_dir : "/";
    streams.timeout = repository.is_unlimited ? UNLIMITED_TIMEOUT : GIT_TIMEOUT;
    Error why;
    int r = subprocess_run(&streams, &why);
    if (r >= 0)
        return 0;
    Str reason = str_from(why.message);
    str_strip_prefix(&reason, STR("env failed: "));
    if (strncmp(reason.ptr, "env: ", 5) == 0 || strstr(reason.ptr, "failed to execute git"))
        return fail(err, ERR_NOT_SET_UP, "git is not installed; install it");
    if (is_limited &&
        (r == -EFBIG || streq(reason.ptr, "it gave no reason") || strstr(reason.ptr, "Out of memory")))
        return fail(
            err, -EFBIG,
            "the changes take over %d GiB, or their patch over %d MiB; have git ignore the large files",
            (int)(MAX_FILE / GIB), (int)(MAX_OUTPUT / MIB));
    return fail(err, r, "git failed: %.*s", (int)reason.len, reason.ptr);
}

int git_run(GitRepository repository, const char *const *arguments, Buf *out, Error *err) {
    return git_run_with(repository, arguments, (Subprocess){.output = out}, err);
}

int git_is_work_tree(const char *folder, Error *err) {
    _free_ char *git_dir = xasprintf("%s/.git", folder);
    if (!path_exists(git_dir))
        return false;
    int r = git_run((GitRepository){GIT_NO_REPOSITORY}, ARGV("rev-parse", "--resolve-git-dir", git_dir), NULL,
                    err);
    return r == -EIO ? false : r ?: true;
}
