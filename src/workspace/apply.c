#include "workspace/apply.h"

#include "base/fd.h"
#include "base/fs.h"
#include "copy/private_files.h"
#include "workspace/applied.h"
#include "workspace/merge.h"
#include "workspace/work_tree.h"

enum {
    MAX_COPIES = 100 /* of the task's version beside one file */
};

/* What is to be done at one path. A rename is two of these: its deletion, and then its addition. */
typedef struct {
    FileDiff change;
    const FileDiff *earlier; /* what the last apply did there, or NULL */
    bool ends_rename;
    bool is_pending; /* it has passed the screen, and is still to be done */
    bool is_done;    /* the checkout has the task's version, be it merged, marked or in a file beside */
} Step;

typedef struct {
    const Scratch *scratch;
    Screen *screen;
    bool is_dry_run;
    int top;
    Diff changes, earlier;
    ARRAY_OF(Step) steps;
    PrivateFiles private_files;
    json_t *removed; /* in a dry run, the set of files that would be gone, and of the folders above them */
} Application;

static void application_free(Application *application) {
    fd_close(&application->top);
    diff_free(&application->changes);
    diff_free(&application->earlier);
    free(application->steps.items);
    private_files_free(&application->private_files);
    json_decref(application->removed);
}

static void list_steps(Application *application) {
    ARRAY_FOR_EACH(file, &application->changes.files) {
        if (file->old_path) {
            ARRAY_PUSH(&application->steps, (Step){{file->old_path, .before = file->before}});
            ARRAY_PUSH(&application->steps, (Step){{file->path, .after = file->after}, .ends_rename = true});
        } else {
            ARRAY_PUSH(&application->steps, (Step){*file});
        }
    }
    json_auto_t *numbers = json_object();
    for (size_t i = 0; i < application->steps.count; i++)
        json_object_set_new_nocheck(numbers, application->steps.items[i].change.path,
                                    json_integer((json_int_t)i));

    /* A file that was applied before, and is now as in the base, is one that the task has changed back. */
    ARRAY_FOR_EACH(file, &application->earlier.files) {
        const json_t *number = json_object_get(numbers, file->path);
        if (number)
            application->steps.items[json_integer_value(number)].earlier = file;
        else
            ARRAY_PUSH(&application->steps, (Step){{file->path, NULL, file->before, file->before}, file});
    }
}

static bool is_same(const FileVersion *one, const FileVersion *other) {
    return one->mode == other->mode && str_equal(one->content, other->content);
}

/* The version that the user's file and the task's both come from. If the user has undone the last apply, that
 * is the base again. */
static const FileVersion *ancestor_of(const Step *step, const LocalFile *local) {
    return step->earlier && !is_same(&local->version, &step->change.before) ? &step->earlier->after
                                                                            : &step->change.before;
}

static int read_local(const Application *application, const Step *step, LocalFile *ret) {
    size_t largest = MAX(step->change.before.content.len, step->change.after.content.len);
    if (json_object_get(application->removed, step->change.path))
        return 0;
    return work_tree_read(application->top, step->change.path, MAX(largest, MERGE_MAX_SIZE), ret);
}

static void finish(Application *application, Step *step, Outcome outcome, const char *reason) {
    screen_report(application->screen, step->change.path, outcome, reason);
    step->is_pending = false;
    step->is_done = true;
}

static void give_up(Application *application, Step *step, int result) {
    _free_ char *reason =
        xasprintf("it was not changed: %s", result == -ELOOP     ? "it lies behind a link"
                                            : result == -ENOTDIR ? "you have a file in place of its folder"
                                                                 : error_text(result));
    screen_report(application->screen, step->change.path, OUTCOME_CONFLICT, reason);
    step->is_pending = false;
}

static int plan(Application *application, Step *step, Error *err) {
    _local_file_ LocalFile local = {};
    const FileVersion *theirs = &step->change.after;
    if (!screen_is_safe(application->screen, &step->change))
        return 0;
    int r = read_local(application, step, &local);
    if (r < 0)
        give_up(application, step, r);
    else if (is_same(&local.version, theirs) || is_same(ancestor_of(step, &local), theirs))
        finish(application, step, OUTCOME_UNCHANGED, NULL);
    else
        step->is_pending = TRY(screen_has_consent(application->screen, &step->change, err));
    return 0;
}

/* Fails as put() would if a file or a link is in place of a folder. */
static int pretend_to_put(Application *application, const char *path, const FileVersion *version) {
    if (!application->removed)
        application->removed = json_object();
    for (const char *end = path; *end; end += *end == '/') {
        end = strchrnul(end, '/');
        _free_ char *part = str_dup((Str){path, (size_t)(end - path)});
        _local_file_ LocalFile above = {};
        if (!version->mode)
            json_object_set_new_nocheck(application->removed, part, json_true());
        else if (*end && !json_object_get(application->removed, part))
            TRY(work_tree_read(application->top, part, 0, &above));
        if (above.version.mode && above.version.mode != S_IFDIR)
            return above.version.mode == MODE_LINK ? -ELOOP : -ENOTDIR;
    }
    return 0;
}

/* A version with no mode removes the file. */
static int put(Application *application, const char *path, const FileVersion *version, const LocalFile *old) {
    if (application->is_dry_run)
        return pretend_to_put(application, path, version);
    _free_ char *whole = xasprintf("%s/%s", application->screen->top, path);
    private_files_expect(&application->private_files,
                         &(TarEntry){whole, S_IFREG, .destination = application->screen->top});
    return version->mode ? work_tree_write(application->top, path, version, old)
                         : work_tree_remove(application->top, path);
}

static void put_and_finish(Application *application, Step *step, const FileVersion *version,
                           const LocalFile *old, Outcome outcome, const char *reason) {
    int r = put(application, step->change.path, version, old);
    if (r < 0)
        give_up(application, step, r);
    else
        finish(application, step, outcome, reason);
}

static int put_beside(Application *application, Step *step) {
    const FileVersion *theirs = &step->change.after;
    for (unsigned i = 1; i <= MAX_COPIES; i++) {
        _free_ char *path = i == 1 ? xasprintf("%s~sandbox", step->change.path)
                                   : xasprintf("%s~sandbox%u", step->change.path, i);
        _local_file_ LocalFile present = {};
        TRY(work_tree_read(application->top, path, theirs->content.len, &present));
        if (present.version.mode && !is_same(&present.version, theirs))
            continue;
        TRY(put(application, path, theirs, &present));
        _free_ char *reason = xasprintf("both sides changed it; the sandbox's version is %s", path);
        finish(application, step, OUTCOME_CONFLICT, reason);
        return 0;
    }
    return -EEXIST;
}

/* Returns 1 if both sides' changes are now in the step's file, or 0 if they cannot be merged. */
static int merge_into(Application *application, Step *step, const FileVersion *ancestor,
                      const LocalFile *local, Error *err) {
    const FileVersion *ours = &local->version, *theirs = &step->change.after;
    _buf_ Buf text = {};
    if (!version_is_file(ancestor) || !version_is_file(ours) || !version_is_file(theirs))
        return 0;
    int kind = TRY(
        merge_contents(application->scratch, ancestor->content, ours->content, theirs->content, &text, err));
    if (kind == MERGE_IMPOSSIBLE)
        return 0;
    const FileVersion merged = {theirs->mode == ancestor->mode ? ours->mode : theirs->mode,
                                .content = buf_str(&text)};
    if (kind == MERGE_CLEAN)
        put_and_finish(application, step, &merged, local, OUTCOME_MERGED, NULL);
    else
        put_and_finish(application, step, &merged, local, OUTCOME_CONFLICT,
                       "both sides changed the same lines, which are between markers");
    return 1;
}

/* Carries the user's changes to a file over to its new name. Any other rename is just its two steps. */
static int follow_rename(Application *application, Step *deletion, Step *addition, Error *err) {
    _local_file_ LocalFile local = {}, target = {};
    if (deletion->is_pending && !addition->is_pending && !addition->is_done) {
        screen_report(application->screen, deletion->change.path, OUTCOME_HELD,
                      "its new name was not applied");
        deletion->is_pending = false;
    }
    if (!deletion->is_pending || !addition->is_pending || read_local(application, deletion, &local) < 0 ||
        read_local(application, addition, &target) < 0 || target.version.mode)
        return 0;
    const FileVersion *ancestor = ancestor_of(deletion, &local);
    if (!is_same(&local.version, ancestor) && TRY(merge_into(application, addition, ancestor, &local, err)) &&
        addition->is_done)
        put_and_finish(application, deletion, &deletion->change.after, &local, OUTCOME_APPLIED, NULL);
    return 0;
}

/* The file is read again, since the user may have saved it while being asked for consent. */
static int carry_out(Application *application, Step *step, Error *err) {
    _local_file_ LocalFile local = {};
    int r = read_local(application, step, &local);
    const FileVersion *ours = &local.version, *theirs = &step->change.after,
                      *ancestor = ancestor_of(step, &local);
    if (r >= 0 && is_same(ours, ancestor))
        put_and_finish(application, step, theirs, &local, OUTCOME_APPLIED, NULL);
    else if (r >= 0 && !theirs->mode)
        finish(application, step, OUTCOME_CONFLICT,
               "the sandbox deleted it, and you changed it; yours is kept");
    else if (r >= 0 && !ours->mode)
        put_and_finish(application, step, theirs, &local, OUTCOME_CONFLICT,
                       "you deleted it, and the sandbox changed it; its version is there");
    else if (r >= 0 && !TRY(merge_into(application, step, ancestor, &local, err)))
        r = put_beside(application, step);
    if (r < 0)
        give_up(application, step, r);
    return 0;
}

/* Deletions come before additions, since a file may take the place of a folder, or a folder that of a file.
 */
static int carry_out_all(Application *application, Error *err) {
    ARRAY_FOR_EACH(step, &application->steps)
        if (step->ends_rename)
            TRY(follow_rename(application, step - 1, step, err));
    ARRAY_FOR_EACH(step, &application->steps)
        if (step->is_pending && !step->change.after.mode)
            TRY(carry_out(application, step, err));
    ARRAY_FOR_EACH(step, &application->steps)
        if (step->is_pending)
            TRY(carry_out(application, step, err));
    return 0;
}

static void remember(const Application *application, const char *sandbox) {
    _buf_ Buf record = {};
    ARRAY_FOR_EACH(step, &application->steps) {
        const FileDiff *state = step->is_done ? &step->change : step->earlier;
        if (state && !is_same(&state->before, &state->after))
            applied_append(&record, state);
    }
    if (application->steps.count > 0)
        applied_write(sandbox, application->screen->top, buf_str(&record));
}

int apply_to_files(const TaskResult *result, Screen *screen, bool is_dry_run, Error *err) {
    _cleanup_(application_free)
        Application application = {result->scratch, screen, is_dry_run, open_folder(AT_FDCWD, screen->top)};
    if (application.top < 0)
        return fail_code(err, application.top, "cannot open %.200s", screen->top);
    TRY(scratch_diff(result->scratch, result->base.hex, result->tree.hex, ARGV("-M"), &application.changes,
                     err));
    TRY(scratch_load_contents(result->scratch, &application.changes, err));
    applied_read(result->sandbox, screen->top, &application.earlier);
    list_steps(&application);
    ARRAY_FOR_EACH(step, &application.steps)
        TRY(plan(&application, step, err));

    int r = carry_out_all(&application, err);
    if (!is_dry_run) {
        remember(&application, result->sandbox);
        private_files_finish(&application.private_files);
    }
    return r;
}
