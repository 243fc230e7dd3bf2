#include "setup/debian.h"

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"

/* The URLs of the host's mirrors. Each is empty if the host has none. */
typedef struct {
    Buf main, security;
} Mirrors;

static void mirrors_free(Mirrors *mirrors) {
    buf_free(&mirrors->main);
    buf_free(&mirrors->security);
}

/* Only these mean the same inside a guest, which has none of the host's files or apt plugins. */
static bool is_web_url(Str uri) {
    return str_strip_prefix(&uri, STR("http://")) || str_strip_prefix(&uri, STR("https://"));
}

/* Each line of a mirror list is a URI, then tags after tabs; see apt-transport-mirror(1). The lowest priority
 * wins, and none counts as the highest. Any other tag marks a partial mirror. */
static Str best_in_mirror_list(Str list) {
    Str best = {}, uri, tags;
    uint64_t lowest = UINT64_MAX;
    for (Str line; str_next(&list, '\n', &line);) {
        uint64_t priority = UINT32_MAX;
        if (str_cut(str_trim(line), '\t', &uri, &tags) &&
            (!str_strip_prefix(&tags, STR("priority:")) || str_to_u64(tags, UINT32_MAX, &priority) < 0))
            continue;
        if (is_web_url(uri) && priority < lowest) {
            best = uri;
            lowest = priority;
        }
    }
    return best;
}

/* Debian's cloud images name a file that lists the mirrors, in place of a mirror. */
static void resolve_source(Str uri, Buf *out) {
    _buf_ Buf list = {};
    if (str_strip_prefix(&uri, STR("mirror+file:"))) {
        str_strip_suffix(&uri, STR("/"));
        _free_ char *path = str_dup(uri);
        text_read_file(path, MIB, &list, NULL);
        uri = best_in_mirror_list(buf_str(&list));
    }
    if (is_web_url(uri))
        buf_append(out, uri);
}

/* A mirror holds every release, so one that the host uses for another serves too. Those that are known to
 * have `preferred` come first. */
static void find_mirrors(const char *preferred, Mirrors *out) {
    _buf_ Buf sources = {};
    subprocess_run(
        &(Subprocess){.argv = ARGV("apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)",
                                   "Origin: Debian", "Identifier: Packages", "Component: main"),
                      .output = &sources,
                      .timeout = MINUTE},
        NULL);
    for (int pass = 0; pass < 2; pass++)
        for (Str rest = buf_str(&sources), line, codename, uri; str_next(&rest, '\n', &line);) {
            str_cut(line, ' ', &codename, &uri);
            Buf *mirror = str_strip_suffix(&codename, STR("-security")) ? &out->security : &out->main;
            bool fits = pass == 0 ? str_equal(codename, str_from(preferred)) : str_is_word(codename, "");
            if (fits && buf_len(mirror) == 0)
                resolve_source(uri, mirror);
        }
}

static void show_step(Str line) {
    if (str_strip_prefix(&line, STR("I: ")) && str_strip_suffix(&line, STR("...")))
        log_line("  %.*s", STR_ARG(line));
}

/* With no `sources`, mmdebstrap uses its defaults. */
static int unpack(const char *suite, const char *const *options, const Strv *sources, Error *err) {
    if (!path_exists(DEBIAN_KEYRING))
        return fail(err, -ENOPKG,
                    "this host lacks the keys that Debian signs its packages with; run `sudo apt-get install "
                    "debian-archive-keyring`");

    /* In namespaces of its own, its mounts and its children end with it however it ends. */
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc");
    STRV_ADD(&argv, "mmdebstrap", "--mode=root", "--format=directory", "--keyring=" DEBIAN_KEYRING);
    strv_extend(&argv, options);
    STRV_ADD(&argv, suite, DEBIAN_TREE);
    strv_extend(&argv, (const char *const *)sources->items);
    int r = subprocess_run(
        &(Subprocess){.argv = (const char *const *)argv.items, .on_line = show_step, .timeout = 2 * HOUR},
        err);
    return r < 0 ? fail_context(err, r, "cannot unpack Debian") : 0;
}

int debian_unpack(const char *suite, const char *const *options, Error *err) {
    _cleanup_(mirrors_free) Mirrors mirrors = {};
    _strv_ Strv sources = {};
    find_mirrors(suite, &mirrors);

    /* The kernel comes from the security archive, so the main one alone is worse than the defaults. */
    if (buf_len(&mirrors.main) && buf_len(&mirrors.security)) {
        strv_addf(&sources, "deb %s %s main", buf_cstr(&mirrors.main), suite);
        strv_addf(&sources, "deb %s %s-security main", buf_cstr(&mirrors.security), suite);
    }
    return unpack(suite, options, &sources, err);
}

int debian_unpack_stable(const char *const *options, Error *err) {
    _cleanup_(mirrors_free) Mirrors mirrors = {};
    _strv_ Strv sources = {};
    find_mirrors(DEBIAN_SUITE, &mirrors);
    if (buf_len(&mirrors.main))
        strv_addf(&sources, "deb %s stable main", buf_cstr(&mirrors.main));
    return unpack("stable", options, &sources, err);
}
