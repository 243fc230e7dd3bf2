#include "workspace/screen.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "copy/caution.h"
#include "copy/file_name.h"
#include "copy/git_dir.h"
#include "copy/private_files.h"

#define IN_GIT_DIR "it would be in a git directory"

const char *path_refusal(const char *path) {
    if (strlen(path) >= PATH_MAX || tar_path_is_too_deep(path))
        return "its path is too long";

    /* On a share from Windows, a backslash is a separator too. */
    _free_ char *copy = xstrdup(path);
    for (char *rest = copy, *part; (part = strsep(&rest, "/\\"));) {
        _free_ char *name = file_name_fold(str_from(part));
        if (streq(name, ".git"))
            return IN_GIT_DIR;
        if (!name[strspn(name, ". ")])
            return "its path could lead out of the folder";
    }
    return private_list_covers(path) ? "that file lists what sandboxes must not get" : NULL;
}

/* A ".." is allowed only at the start. After a name it could undo a step through another link. */
bool link_is_harmless(const char *path, Str target) {
    const char *above = path;
    bool has_name = false;
    if (target.len == 0 || target.ptr[0] == '/' || str_has(target, '\\'))
        return false;
    for (Str part; str_next(&target, '/', &part);) {
        _free_ char *name = file_name_fold(part);
        if (part.len == 0 || str_equal(part, STR(".")))
            continue;
        if (str_equal(part, STR("..")) && !has_name && strchr(above, '/'))
            above = strchr(above, '/') + 1;
        else if (!*name || *name == '.')
            return false;
        else
            has_name = true;
    }
    return true;
}

void screen_report(Screen *screen, const char *path, Outcome outcome, const char *reason) {
    static const char *const names[] = {
        [OUTCOME_APPLIED] = "applied",   [OUTCOME_MERGED] = "merged", [OUTCOME_UNCHANGED] = "unchanged",
        [OUTCOME_CONFLICT] = "conflict", [OUTCOME_HELD] = "held",     [OUTCOME_REFUSED] = "refused"};
    if (!screen->report)
        screen->report = json_object();
    json_object_set_new_nocheck(screen->report, path,
                                json_pack("{so, ss, so?, ss?}", "path", json_printable(str_from(path)),
                                          "outcome", names[outcome], "reason",
                                          reason ? json_printable(str_from(reason)) : NULL, "caution",
                                          caution_name(caution_of(path))));
}

json_t *screen_list_report(const Screen *screen) {
    json_t *list = json_array(), *entry;
    const char *path;
    json_object_foreach(screen->report, path, entry)
        json_array_append(list, entry);
    return list;
}

static const char *refusal(const Screen *screen, const FileDiff *change) {
    const FileVersion *after = &change->after;
    _free_ char *whole = xasprintf("%s/%s", screen->top, change->path);
    if (path_refusal(change->path))
        return path_refusal(change->path);
    if (after->mode == MODE_SUBMODULE || change->before.mode == MODE_SUBMODULE)
        return "it is a repository, not a file";
    if (after->mode == MODE_LINK &&
        (after->content.len == 0 || after->content.len >= PATH_MAX || str_has(after->content, '\0')))
        return "it is a malformed link";
    return git_part_of(whole, false) != GIT_NONE ? IN_GIT_DIR : NULL;
}

bool screen_is_safe(Screen *screen, const FileDiff *change) {
    const char *reason = refusal(screen, change);
    if (reason)
        screen_report(screen, change->path, OUTCOME_REFUSED, reason);
    return !reason;
}

static int read_ignore_rules(Screen *screen, const char *folder, Error *err) {
    const char *path;
    json_t *value;
    TRY(copy_in_enter_folder(&screen->ignore_rules, folder, streq(folder, screen->top), err));
    json_object_foreach(screen->ignore_rules.ignored, path, value) {
        _free_ char *folded = file_name_fold(str_from(path));
        json_object_set_nocheck(screen->ignored, folded, value);
    }
    json_object_clear(screen->ignore_rules.ignored);
    json_object_set_new_nocheck(screen->entered, folder, json_true());
    return 0;
}

/* Returns 1 if `whole` is, or is in, something that exists and that git ignores. */
static int is_ignored(Screen *screen, const char *whole, Error *err) {
    for (const char *slash = whole + strlen(screen->top); slash; slash = strchr(slash + 1, '/')) {
        _free_ char *folder = str_dup((Str){whole, (size_t)(slash - whole)}),
                    *below = file_name_fold((Str){whole, (size_t)(strchrnul(slash + 1, '/') - whole)});
        struct stat status;
        if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
            return 0;
        if (!json_object_get(screen->entered, folder))
            TRY(read_ignore_rules(screen, folder, err));
        if (json_object_get(screen->ignored, below))
            return 1;
    }
    return 0;
}

static bool has_name(const char *path, const char *name) {
    _free_ char *folded = file_name_fold(str_from(strrchr(path, '/') + 1));
    return streq(folded, name);
}

/* Whether `after` is `before` with more lines, none of which is an exception. */
static bool only_ignores_more(Str before, Str after) {
    Str kept, line;
    bool has_kept = str_next(&before, '\n', &kept);
    while (str_next(&after, '\n', &line)) {
        if (has_kept && str_equal(line, kept))
            has_kept = str_next(&before, '\n', &kept);
        else if (line.len > 0 && line.ptr[0] != '#' && str_has(line, '!'))
            return false;
    }
    return !has_kept;
}

/* Sets `*ret` to why the change needs consent, if it does. */
static int find_danger(Screen *screen, const FileDiff *change, const char **ret, Error *err) {
    const FileVersion *after = &change->after;
    _free_ char *whole = xasprintf("%s/%s", screen->top, change->path);
    bool is_link = after->mode == MODE_LINK;
    if (autorun_covers_below(&screen->autorun, screen->top, whole, is_link ? S_IFLNK : S_IFREG) ||
        caution_of(change->path) == CAUTION_AUTORUN)
        *ret = "a tool here may run or obey it unasked";
    else if (is_link && !link_is_harmless(change->path, after->content))
        *ret = "it is a link that leads out of the folder, or to something hidden";
    /* The content says nothing, since a merge may write something else. */
    else if (after->mode && has_name(whole, "head"))
        *ret = "git could take its folder for a repository, and obey the settings there";
    else if (after->mode &&
             (str_has_control(str_from(change->path)) || !text_is_printable(str_from(change->path))) &&
             !change->before.mode)
        *ret = "its name is not printable";
    /* In a work tree, private_files.h sees to this. Nothing can when a branch is checked out. */
    else if (screen->is_for_branch && has_name(whole, ".gitignore") &&
             (is_link || !only_ignores_more(change->before.content, after->content)))
        *ret = "with it git may stop ignoring your private files";
    else if (!change->before.mode && TRY(is_ignored(screen, whole, err)))
        *ret = "git ignores that place here, so `git status` would not show it";
    return 0;
}

static bool consent_covers(const Consent *consent, const char *path) {
    FOR_EACH_OF(given, consent->paths.items, consent->paths.count) {
        _free_ char *clean = path_clean(str_from(*given));
        Str rest = str_from(path);
        if (*clean && str_strip_prefix(&rest, str_from(clean)) && (rest.len == 0 || rest.ptr[0] == '/'))
            return true;
    }
    return consent->covers_all;
}

int screen_has_consent(Screen *screen, const FileDiff *change, Error *err) {
    Consent *consent = screen->consent;
    const char *danger = NULL;
    if (!screen->entered) {
        screen->entered = json_object();
        screen->ignored = json_object();
        screen->answers = json_object();
    }
    TRY(find_danger(screen, change, &danger, err));
    if (!danger || consent_covers(consent, change->path))
        return 1;
    if (consent->ask && !json_object_get(screen->answers, change->path)) {
        bool is_given = TRY(consent->ask(consent, change->path, danger, err));
        json_object_set_new_nocheck(screen->answers, change->path, json_boolean(is_given));
    }
    if (json_flag(screen->answers, change->path))
        return 1;
    screen_report(screen, change->path, OUTCOME_HELD, danger);
    return 0;
}

void screen_free(Screen *screen) {
    autorun_free(&screen->autorun);
    copy_in_filter_free(&screen->ignore_rules);
    json_decref(screen->entered);
    json_decref(screen->ignored);
    json_decref(screen->answers);
    json_decref(screen->report);
}
