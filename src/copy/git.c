#include "copy/git.h"

#include "base/strv.h"
#include "base/sudo.h"

#define GIT_TIMEOUT (10 * MINUTE)

int git_run(GitRepository repository, const char *const *arguments, Buf *out, Error *err) {
    static const char *const inherited[] = {"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
                                            "GIT_CONFIG_NOSYSTEM"};
    _free_ char *home = caller_home();
    _strv_ Strv argv = {};

    /* With no protocol allowed, a partial clone cannot fetch what it lacks, which would run ssh or a helper.
     */
    STRV_ADD(&argv, "env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin",
             "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1", "GIT_TRACE2=0", "GIT_TRACE2_EVENT=0",
             "GIT_TRACE2_PERF=0");
    strv_addf(&argv, "HOME=%s", home ?: "/nonexistent");
    FOR_EACH(name, inherited)
        if (getenv(*name))
            strv_addf(&argv, "%s=%s", *name, getenv(*name));
    if (repository.index)
        strv_addf(&argv, "GIT_INDEX_FILE=%s", repository.index);

    /* With --git-dir, git does not refuse a repository that another user owns. */
    STRV_ADD(&argv, "git", "-c", "core.fsmonitor=", "--git-dir", repository.git_dir);
    if (repository.work_tree)
        STRV_ADD(&argv, "--work-tree", repository.work_tree);
    strv_extend(&argv, arguments);

    Error why;
    int r = subprocess_run(&(Subprocess){.argv = (const char *const *)argv.items,
                                         .folder = repository.work_tree ?: "/",
                                         .output = out,
                                         .timeout = GIT_TIMEOUT},
                           &why);
    Str reason = str_from(why.message);
    str_strip_prefix(&reason, STR("env failed: "));
    if (r < 0 && str_strip_prefix(&(Str){reason.ptr, reason.len}, STR("env: ")))
        return fail(err, ERR_NOT_SET_UP, "git is not installed; install it");
    return r < 0 ? fail(err, r, "git failed: %.*s", (int)reason.len, reason.ptr) : 0;
}
