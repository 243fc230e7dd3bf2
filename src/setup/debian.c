#include "setup/debian.h"

#include "async/subprocess.h"
#include "base/log.h"

/* A line of sources.list for each of the host's own sources of Debian. */
static void list_host_sources(Buf *out) {
    subprocess_run(
        &(Subprocess){.argv = ARGV("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main",
                                   "Origin: Debian", "Identifier: Packages", "Component: main"),
                      .output = out,
                      .timeout = MINUTE},
        NULL);
}

static void choose_sources(Strv *out) {
    _buf_ Buf output = {};
    _strv_ Strv lines = {};
    list_host_sources(&output);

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
        strv_extend(out, (const char *const *)lines.items);
}

/* The main archive holds every release. It is the one whose suite has no suffix such as -security. */
static void choose_stable_source(Strv *out) {
    _buf_ Buf output = {};
    list_host_sources(&output);
    for (Str rest = buf_str(&output), line, uri, suite; str_next(&rest, '\n', &line) && out->count == 0;)
        if (str_strip_prefix(&line, STR("deb ")) && str_strip_suffix(&line, STR(" main")) &&
            str_cut(line, ' ', &uri, &suite) && str_is_word(suite, ""))
            strv_addf(out, "deb %.*s stable main", (int)uri.len, uri.ptr);
}

static void show_step(Str line) {
    if (str_strip_prefix(&line, STR("I: ")) && str_strip_suffix(&line, STR("...")))
        log_line("  %.*s", STR_ARG(line));
}

static int unpack(const char *suite, void (*add_sources)(Strv *), const char *const *options, Error *err) {
    /* In namespaces of its own, its mounts and its children end with it however it ends. */
    _strv_ Strv argv = {}, sources = {};
    STRV_ADD(&argv, "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc");
    STRV_ADD(&argv, "mmdebstrap", "--mode=root", "--format=directory");
    strv_extend(&argv, options);
    STRV_ADD(&argv, suite, DEBIAN_TREE);
    add_sources(&sources);
    strv_extend(&argv, (const char *const *)sources.items);
    int r = subprocess_run(
        &(Subprocess){.argv = (const char *const *)argv.items, .on_line = show_step, .timeout = 2 * HOUR},
        err);
    return r < 0 ? fail_context(err, r, "cannot unpack Debian") : 0;
}

int debian_unpack(const char *const *options, Error *err) {
    return unpack(DEBIAN_SUITE, choose_sources, options, err);
}

int debian_unpack_stable(const char *const *options, Error *err) {
    return unpack("stable", choose_stable_source, options, err);
}
