#include "image/debian.h"

#include "base/log.h"
#include "base/tool.h"

static void add_host_sources(Strv *argv) {
    _buf_ Buf output = {};
    _strv_ Strv lines = {};
    tool_run(&(Tool){.argv = ARGV("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main",
                                  "Origin: Debian", "Identifier: Packages", "Component: main"),
                     .output = &output,
                     .timeout = MINUTE},
             NULL);

    bool has_main = false, has_security = false;
    for (Str rest = buf_str(&output), line; str_next(&rest, '\n', &line);) {
        bool is_main = str_strip_suffix(&(Str){line.ptr, line.len}, STR(" " DEBIAN_SUITE " main"));
        bool is_security =
            str_strip_suffix(&(Str){line.ptr, line.len}, STR(" " DEBIAN_SUITE "-security main"));
        if ((is_main && !has_main) || (is_security && !has_security))
            strv_add(&lines, line);
        has_main |= is_main;
        has_security |= is_security;
    }
    /* The kernel comes from the security archive, so half a list is worse than the default. */
    if (has_main && has_security)
        strv_extend(argv, (const char *const *)lines.items);
}

static void show_step(Str line) {
    if (str_strip_prefix(&line, STR("I: ")) && str_strip_suffix(&line, STR("...")))
        log_line("  %.*s", STR_ARG(line));
}

int debian_unpack(const char *const *options, Error *err) {
    /* In namespaces of its own, its mounts and its children end with it however it ends. */
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc");
    STRV_ADD(&argv, "mmdebstrap", "--mode=root", "--format=directory");
    strv_extend(&argv, options);
    STRV_ADD(&argv, DEBIAN_SUITE, DEBIAN_TREE);
    add_host_sources(&argv);
    int r = tool_run(
        &(Tool){.argv = (const char *const *)argv.items, .on_line = show_step, .timeout = 2 * HOUR}, err);
    return r < 0 ? fail_context(err, r, "cannot unpack Debian") : 0;
}
