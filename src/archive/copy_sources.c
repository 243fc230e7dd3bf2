#include "archive/copy_sources.h"

#include <fnmatch.h>

#include "archive/dockerignore.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

#define WILDCARDS "*?["
#define PARENT_SUFFIX "/./"

enum {
    MAX_VISITS = 1000000 /* links can lead a pattern round the same folders for ever */
};

/* The search for one pattern. */
typedef struct {
    CopySources *sources;
    int root;
    Strv wanted;    /* with `keeps_parents`: patterns that keep just what the part after "/./" matches */
    bool has_match; /* even if it was then excluded */
    size_t visits;
} Search;

static TarChoice choose_by(const Strv *patterns, Str path) {
    _free_ char *clean = patterns->count > 0 ? path_clean(path) : NULL;
    return clean && *clean ? dockerignore_choose(patterns, clean) : TAR_KEEP;
}

static TarChoice choose_by_path(const CopySources *sources, const char *path) {
    return choose_by(&sources->ignored, str_skip(str_from(path), strlen(sources->root)));
}

static bool is_left_out(TarChoice choice, const struct stat *status) {
    return choice == TAR_SKIP || (choice == TAR_LOOK_INSIDE && !S_ISDIR(status->st_mode));
}

static void add_source(CopySources *sources, const char *path, const char *name, bool is_parent) {
    STRV_ADD(&sources->found.paths, path);
    strv_addf(&sources->found.names, "%s%s", name, is_parent ? PARENT_SUFFIX : "");
}

bool copy_name_is_parent(const char *name) {
    return str_strip_suffix(&(Str){name, strlen(name)}, STR(PARENT_SUFFIX));
}

static void drop_last(Strv *list) {
    list->count--;
    free(TAKE(list->items[list->count]));
}

/* Adds what is wanted below the folder `path`, each after the folders that lead to it. It follows no link. */
static void add_with_parents(Search *search, const char *path, const char *name) {
    CopySources *sources = search->sources;
    _strv_ Strv entries = {};
    if (tar_path_is_too_deep(name) || list_folder(AT_FDCWD, path, &entries) < 0)
        return;
    for (size_t i = 0; i < entries.count; i++) {
        _free_ char *inner_path = xasprintf("%s/%s", path, entries.items[i]),
                    *inner_name = xasprintf("%s/%s", name, entries.items[i]);
        struct stat status;
        TarChoice choice = choose_by(&search->wanted, str_from(inner_name));
        if (choice == TAR_SKIP || lstat(inner_path, &status) < 0 || is_left_out(choice, &status) ||
            is_left_out(choose_by_path(sources, inner_path), &status) ||
            !(S_ISDIR(status.st_mode) || S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)))
            continue;

        add_source(sources, inner_path, inner_name, choice == TAR_LOOK_INSIDE);
        search->has_match |= choice == TAR_KEEP;
        if (choice == TAR_KEEP)
            continue;
        size_t count = sources->found.paths.count;
        add_with_parents(search, inner_path, inner_name);
        if (sources->found.paths.count == count) {
            drop_last(&sources->found.paths);
            drop_last(&sources->found.names);
        }
    }
}

static void add_match(Search *search, const char *path) {
    struct stat status;
    _close_ int found = open_in_root(search->root, path, O_PATH);
    _free_ char *real = found < 0 ? NULL : realpath(fd_path(found).text, NULL), *name = tar_base_name(path);
    if (!real || fstat(found, &status) < 0 || is_left_out(choose_by_path(search->sources, real), &status))
        return;
    if (search->wanted.count > 0) {
        add_with_parents(search, real, ".");
        return;
    }
    search->has_match = true;
    if (!is_left_out(choose_by(&search->sources->excluded, str_from(name)), &status) ||
        S_ISDIR(status.st_mode))
        add_source(search->sources, real, S_ISDIR(status.st_mode) ? "." : name, false);
}

static void match_below(Search *search, const char *path, Str rest) {
    Str part;
    if (!str_next(&rest, '/', &part)) {
        add_match(search, path);
        return;
    }
    _free_ char *pattern = str_dup(part);
    _strv_ Strv names = {};
    _close_ int folder =
        strpbrk(pattern, WILDCARDS) ? open_in_root(search->root, path, O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0 || list_folder(folder, ".", &names) < 0)
        STRV_ADD(&names, pattern);
    search->visits += names.count;
    for (size_t i = 0; i < names.count && search->visits <= MAX_VISITS; i++) {
        _free_ char *below = xasprintf("%s/%s", path, names.items[i]);
        if (streq(pattern, names.items[i]) || fnmatch(pattern, names.items[i], 0) == 0)
            match_below(search, below, rest);
    }
}

/* Returns the part of the pattern that leads to the folder from which paths are kept. */
static Str split_at_pivot(const char *pattern, Strv *wanted) {
    const char *pivot = strstr(pattern, "/./");
    _free_ char *kept = path_clean(str_from(pivot ?: pattern)), *exception = xasprintf("!%s", kept);
    if (*kept) {
        dockerignore_add(STR("**"), wanted);
        dockerignore_add(str_from(exception), wanted);
    }
    return (Str){pattern, pivot ? (size_t)(pivot - pattern) : 0};
}

static void search_free(Search *search) {
    fd_close(&search->root);
    strv_free(&search->wanted);
}

int copy_sources_add(CopySources *sources, const char *pattern, Error *err) {
    _cleanup_(search_free) Search search = {sources, open_folder(AT_FDCWD, sources->root)};
    if (search.root < 0)
        return fail_code(err, search.root, "cannot read %s", sources->root);
    _free_ char *clean =
        path_clean(sources->keeps_parents ? split_at_pivot(pattern, &search.wanted) : str_from(pattern));
    if (tar_path_is_too_deep(clean))
        return fail(err, -EINVAL, "%.200s... has too many parts; give up to %d", pattern, TAR_MAX_DEPTH);
    match_below(&search, ".", str_from(clean));
    if (search.visits > MAX_VISITS)
        return fail(err, -E2BIG, "%.200s has to be tried on more than %d paths; use fewer wildcards", pattern,
                    MAX_VISITS);
    if (!search.has_match && !strpbrk(pattern, WILDCARDS))
        return fail(err, -ENOENT, "there is no %.200s to copy; %s", pattern,
                    streq(sources->root, "/")
                        ? "check its path"
                        : "it must lie in the build's folder, and not be in .dockerignore");
    return 0;
}

static TarChoice choose(const void *context, size_t index, const char *path) {
    const CopySources *sources = context;
    const char *below = path + strlen(sources->found.paths.items[index]);
    if (*below && copy_name_is_parent(sources->found.names.items[index]))
        return TAR_SKIP;
    _free_ char *name = xasprintf("%s%s", sources->found.names.items[index], below);
    TarChoice by_path = choose_by_path(sources, path),
              by_name = choose_by(&sources->excluded, str_from(name));
    return by_path == TAR_KEEP || by_name == TAR_SKIP ? by_name : by_path;
}

int copy_sources_pack(const CopySources *sources, bool is_for_digest, TarStream out, Error *err) {
    const TarSources chosen = {.paths = sources->found.paths,
                               .names = sources->found.names,
                               .choose = choose,
                               .context = sources,
                               .is_for_digest = is_for_digest,
                               .keeps_named_links = true};
    return tar_pack_sources(&chosen, out, err);
}

void copy_sources_free(CopySources *sources) {
    free(sources->root);
    strv_free(&sources->ignored);
    strv_free(&sources->excluded);
    tar_sources_free(&sources->found);
}
