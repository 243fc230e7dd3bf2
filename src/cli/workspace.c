#include "cli/workspace.h"

#include <termios.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/cancel.h"
#include "cli/common/print.h"
#include "copy/caution.h"
#include "workspace/apply.h"
#include "workspace/branch.h"
#include "workspace/patch.h"

enum {
    MAX_ANSWER = 256
};

/* One sandbox's result, and for `diff` that of a second. Zero is a valid initial state. */
typedef struct {
    Scratch scratch;
    TaskResult result, other;
} Fetched;

static void fetched_free(Fetched *fetched) {
    result_free(&fetched->result);
    result_free(&fetched->other);
    scratch_close(&fetched->scratch);
}
#define _fetched_ _cleanup_(fetched_free)

static bool can_ask(void) {
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

/* What follows must be legible, and an answer the user's. A guest reaches the terminal even through a pipe to
 * `tee`. So this undoes what it may have left on: an unfinished sequence, colours, another character set, a
 * hidden cursor, and reports of the mouse, focus, pastes and keys. It also drops what was typed ahead, which
 * may be the terminal's reply to the guest. */
static void reclaim_terminal(void) {
    fflush(stdout);
    if (isatty(STDERR_FILENO))
        fputs("\030\033[0m\033(B\017\033[?25h\033[?1000;1002;1003;1004;1006;2004l\033[<u", stderr);
    if (can_ask())
        tcflush(STDIN_FILENO, TCIFLUSH);
}

/* Appends the user's next line, without blanks around it. Returns 0 at the end of the input. */
static int ask(const char *question, Buf *answer, Error *err) {
    char line[MAX_ANSWER];
    reclaim_terminal();
    fputs(question, stderr);
    if (fd_wait(STDIN_FILENO, POLLIN, NEVER) < 0)
        return fail(err, -EINTR, "interrupted");
    ssize_t length = read(STDIN_FILENO, line, sizeof(line));
    Str text, rest;
    str_cut((Str){line, (size_t)MAX(length, 0)}, '\n', &text, &rest);
    buf_append(answer, str_trim(text));
    return length > 0;
}

static int ask_for_consent(Consent *consent, const char *path, const char *reason, Error *err) {
    _buf_ Buf answer = {};
    _cleanup_(left_out_free) LeftOut name = {};
    left_out_add(&name, path);
    reclaim_terminal();
    log_line("%s needs your consent: %s", left_out_names(&name), reason);
    bool has_answer = TRY(ask("Apply it? [y]es, [N]o, [a]ll such files, or [s]kip them all: ", &answer, err));
    char letter = to_lower(*buf_cstr(&answer));
    consent->covers_all = letter == 'a';
    if (letter == 's' || !has_answer)
        consent->ask = NULL;
    return letter == 'y' || letter == 'a';
}

/* `files` are as in the JSON of a diff, or of an apply. */
static void point_out(const json_t *files, Caution caution, const char *what) {
    _cleanup_(left_out_free) LeftOut names = {};
    size_t i;
    const json_t *file;
    json_array_foreach(files, i, file)
        if (streq(json_text(file, "caution"), caution_name(caution)) &&
            !streq(json_text(file, "outcome"), "unchanged"))
            left_out_add(&names, json_text(file, "path"));
    fflush(stdout);
    if (names.count > 0)
        log_line("look closely at the changes to %s: %s", what, left_out_names(&names));
}

static void point_out_code(const json_t *files) {
    point_out(files, CAUTION_CI, "CI workflows");
    point_out(files, CAUTION_SCRIPTS, "package and build scripts");
}

typedef enum {
    SHOW_PATCH,
    SHOW_STAT,
} DiffStyle;

static int show_diff(const Scratch *scratch, const char *from, const char *to, DiffStyle style, FILE *stream,
                     Error *err) {
    _buf_ Buf text = {};
    _diff_ Diff diff = {};
    TRY(scratch_diff(scratch, from, to, NULL, &diff, err));
    TRY(style == SHOW_STAT ? patch_write_stat(scratch, from, to, &text, err)
                           : patch_write(scratch, from, to, !isatty(fileno(stream)), &text, err));
    fwrite(buf_str(&text).ptr, 1, buf_len(&text), stream);

    json_auto_t *described = diff_to_json(&diff, from, to, SIZE_MAX);
    point_out(json_object_get(described, "files"), CAUTION_AUTORUN, "files that tools run or obey unasked");
    point_out_code(json_object_get(described, "files"));
    return 0;
}

static int show_requested_diff(void *argument, Error *err) {
    const Args *args = argument;
    _fetched_ Fetched fetched = {};
    TRY(result_fetch(&fetched.scratch, args->operands.items[0], false, &fetched.result, err));
    const char *from = fetched.result.base.hex, *to = fetched.result.tree.hex;
    if (args->operands.count > 1) {
        TRY(result_fetch(&fetched.scratch, args->operands.items[1], false, &fetched.other, err));
        if (!streq(from, fetched.other.base.hex))
            return fail(err, -EINVAL,
                        "those two did not start with the same files; compare forks of one sandbox");
        from = fetched.result.tree.hex;
        to = fetched.other.tree.hex;
    }
    if (!args_get(args, "json"))
        return show_diff(&fetched.scratch, from, to, args_get(args, "stat") ? SHOW_STAT : SHOW_PATCH, stdout,
                         err);

    _diff_ Diff diff = {};
    TRY(scratch_diff(&fetched.scratch, from, to,
                     ARGV("-M", "--numstat", args_get(args, "stat") ? NULL : "--patch"), &diff, err));
    json_auto_t *described = diff_to_json(&diff, from, to, SIZE_MAX);
    print_json(described);
    return 0;
}

static int diff(const Args *args, Error *err) {
    return run_until_signal(show_requested_diff, (void *)args, err);
}

const CliCommand diff_command = {
    .name = "diff",
    .operands = "ID [FORK]",
    .summary = "Print what a task has changed in its workspace, or how a fork's files differ from it",
    .example = "airlock diff work --stat",
    .options = {json_options, (const Option[]){{"stat", 0, NULL, "list the files, without the patch"}, {}}},
    .run = diff,
};

/* The last three strings may be NULL. */
typedef struct {
    const char *sandbox, *folder, *branch, *reviewed;
    Consent consent;
    bool is_dry_run, is_json;
} ApplyRequest;

static size_t count_outcome(const json_t *files, const char *outcome) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(files); i++)
        count += streq(json_text(json_array_get(files, i), "outcome"), outcome);
    return count;
}

static void print_outcomes(const ApplyRequest *request, const json_t *report) {
    const json_t *files = json_object_get(report, "files"), *file;
    size_t i;
    json_array_foreach(files, i, file) {
        const char *outcome = json_text(file, "outcome"), *reason = json_text(file, "reason");
        _free_ char *line =
            xasprintf("%-8s  %s%s%s", outcome, json_text(file, "path"), *reason ? ": " : "", reason);
        text_sanitize(line);
        if (!streq(outcome, "unchanged"))
            puts(line);
    }
    point_out_code(files);
    if (count_outcome(files, "held") > 0)
        log_line("read the held changes in `airlock diff %s`; then apply them with --accept PATH",
                 request->sandbox);
    if (*json_text(report, "commit"))
        log_line("made the branch %s in %s", request->branch, json_text(report, "folder"));
    else if (count_outcome(files, "unchanged") == json_array_size(files))
        log_line("there is nothing to apply to %s", json_text(report, "folder"));
    else if (request->is_dry_run)
        log_line("this was a dry run, and %s is as it was", json_text(report, "folder"));
}

static int find_destination(const ApplyRequest *request, const TaskResult *result, char **ret, Error *err) {
    const char *folder = request->folder ?: result_source(result);
    struct stat status;
    if (!folder)
        return fail(
            err, -ENOENT,
            "the workspace came from %.200s, which was on another machine or has been moved or replaced; "
            "name the folder to apply it to",
            json_text(json_object_get(result->description, "workspace"), "source"));
    if (!(*ret = realpath(folder, NULL)) || stat(*ret, &status) < 0)
        return fail_errno(err, "cannot apply to %.200s", folder);
    return S_ISDIR(status.st_mode) && !streq(*ret, "/")
               ? 0
               : fail(err, -EINVAL, "cannot apply to %.200s; name a project's folder", folder);
}

static int apply_request(void *argument, Error *err) {
    ApplyRequest *request = argument;
    _fetched_ Fetched fetched = {};
    const TaskResult *result = &fetched.result;
    _free_ char *top = NULL;
    TRY(result_fetch(&fetched.scratch, request->sandbox, request->branch, &fetched.result, err));
    if (request->reviewed && !streq(request->reviewed, result->tree.hex))
        return fail(err, -ESTALE,
                    "the sandbox's files have changed since that diff; look at `airlock diff %s` again",
                    request->sandbox);
    TRY(find_destination(request, result, &top, err));

    GitId commit = {};
    _cleanup_(screen_free) Screen screen = {top, &request->consent, request->branch};
    if (can_ask() && !request->is_json && !request->is_dry_run)
        request->consent.ask = ask_for_consent;
    TRY(request->branch ? apply_to_branch(result, &screen, request->branch, request->is_dry_run, &commit, err)
                        : apply_to_files(result, &screen, request->is_dry_run, err));

    json_t *files = screen_list_report(&screen);
    bool is_complete =
        count_outcome(files, "conflict") + count_outcome(files, "held") + count_outcome(files, "refused") ==
        0;
    json_auto_t *report =
        json_pack("{so, ss, so?, ss?, sb, so}", "folder", json_lossy(str_from(top)), "result",
                  result->tree.hex, "branch", request->branch ? json_lossy(str_from(request->branch)) : NULL,
                  "commit", *commit.hex ? commit.hex : NULL, "complete", is_complete, "files", files);
    if (request->is_json)
        print_json(report);
    else
        print_outcomes(request, report);
    return is_complete ? 0 : EXIT_INCOMPLETE;
}

static int apply(const Args *args, Error *err) {
    _strv_ Strv accepted = args_all(args, "accept");
    ApplyRequest request = {.sandbox = args->operands.items[0],
                            .folder = args->operands.items[1],
                            .branch = args_get(args, "branch"),
                            .reviewed = args_get(args, "result"),
                            .consent = {args_get(args, "accept-all"), accepted},
                            .is_dry_run = args_get(args, "dry-run"),
                            .is_json = args_get(args, "json")};
    return run_until_signal(apply_request, &request, err);
}

const CliCommand apply_command = {
    .name = "apply",
    .operands = "ID [DIR]",
    .summary = "Merge a task's changes into the folder that its workspace came from, or into DIR",
    .example = "airlock apply work --branch fix-login",
    .options = {json_options,
                (const Option[]){
                    {"branch", 0, "NAME", "commit them on this new branch, and leave the working tree alone"},
                    {"accept", 0, "PATH",
                     "consent to changes to this file or folder, such as .envrc; repeatable"},
                    {"accept-all", 0, NULL, "consent to all changes that need it"},
                    {"result", 0, "TREE",
                     "fail unless the sandbox still has the \"result\" that `diff --json` gave"},
                    {"dry-run", 0, NULL, "say what would be done, and change nothing"},
                    {}}},
    .run = apply,
};

int workspace_apply_to_source(const char *sandbox, Error *err) {
    reclaim_terminal();
    return run_until_signal(apply_request, &(ApplyRequest){sandbox}, err);
}

/* Returns 1 if the user wants the changes applied, and appends the name of the branch, if they want one. */
static int offer(const TaskResult *result, Buf *branch, Error *err) {
    for (;;) {
        _buf_ Buf answer = {};
        if (!TRY(ask("Show the [d]iff, [a]pply it, put it on a [b]ranch, or [N]ot now? ", &answer, err)))
            return 0;
        char letter = to_lower(*buf_cstr(&answer));
        if (letter == 'd')
            TRY(show_diff(result->scratch, result->base.hex, result->tree.hex, SHOW_PATCH, stderr, err));
        if (letter == 'b')
            TRY(ask("The new branch's name: ", branch, err));
        if (letter == 'a' || letter == 'y' || buf_len(branch) > 0)
            return 1;
        if (letter == 'n' || !letter)
            return 0;
    }
}

static int review(void *argument, Error *err) {
    const char *sandbox = argument;
    _fetched_ Fetched fetched = {};
    const TaskResult *result = &fetched.result;
    _buf_ Buf branch = {};
    TRY(result_fetch(&fetched.scratch, sandbox, false, &fetched.result, err));
    reclaim_terminal();
    if (!result_has_changes(result)) {
        log_line("the task has changed no files");
        return 0;
    }
    TRY(show_diff(&fetched.scratch, result->base.hex, result->tree.hex, SHOW_STAT, stderr, err));

    if (can_ask() && TRY(offer(result, &branch, err)))
        return apply_request(
            &(ApplyRequest){sandbox, NULL, buf_len(&branch) ? buf_cstr(&branch) : NULL, result->tree.hex},
            err);
    log_line("see the changes with `airlock diff %s`, and take them with `airlock apply %s`", sandbox,
             sandbox);
    return 0;
}

int workspace_review(const char *sandbox, Error *err) {
    return run_until_signal(review, (void *)sandbox, err);
}

bool workspace_may_have_changes(const char *sandbox) {
    _fetched_ Fetched fetched = {};
    Error err;
    return result_fetch(&fetched.scratch, sandbox, false, &fetched.result, &err) < 0 ||
           result_has_changes(&fetched.result);
}
