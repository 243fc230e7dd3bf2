/* The tools that change files. */
#include "api/mcp/guest_file.h"

enum {
    MAX_FILE = 2 * MIB
};

/* Models send several edits of one file at once, and each must see the last. So in one sandbox, changes take
 * turns in the order that they came. */
typedef struct Turn {
    const Sandbox *sandbox;
    TAILQ_ENTRY(Turn) link;
} Turn;

static TAILQ_HEAD(, Turn) turns = TAILQ_HEAD_INITIALIZER(turns);
static Cond turn_ended;

static bool is_due(const Turn *turn) {
    const Turn *first = TAILQ_FIRST(&turns);
    while (first->sandbox != turn->sandbox)
        first = TAILQ_NEXT(first, link);
    return first == turn;
}

static int turn_await(Turn *turn, Error *err) {
    int r = 0;
    TAILQ_INSERT_TAIL(&turns, turn, link);
    for (usec_t deadline = after(GUEST_REPLY_TIMEOUT); r == 0 && !is_due(turn);)
        r = cond_wait(&turn_ended, deadline);
    return r == -ETIMEDOUT ? fail(err, r, "an earlier change of a file has not ended; try again") : r;
}

static void turn_end(Turn *turn) {
    TAILQ_REMOVE(&turns, turn, link);
    cond_broadcast(&turn_ended);
}

static int write_file(Sandbox *sandbox, const json_t *arguments, Buf *out, Error *err) {
    Str content = json_str(json_object_get(arguments, "content"));
    _cleanup_(turn_end) Turn turn = {sandbox};
    TRY(turn_await(&turn, err));
    TRY(guest_file_write(sandbox, json_text(arguments, "path"), content, err));
    text_note(out, "wrote %zu bytes", content.len);
    return 0;
}

const McpTool write_file_tool = {
    .name = "write_file",
    .description =
        "Make a text file in the sandbox, or replace all that one holds. Missing folders are made, and "
        "a file that exists keeps its mode. To change part of a file, use edit_file.",
    .parameters = (const Parameter[]){FILE_PARAMETER,
                                      {"content", PARAMETER_STRING, "All of its text, up to 2 MiB", 0,
                                       MAX_FILE, .is_required = true},
                                      {}},
    .traits = TOOL_WAKES | TOOL_DESTROYS,
    .call = write_file,
};

static int check_size(const Buf *content, const char *when, Error *err) {
    return buf_len(content) > MAX_FILE
               ? fail(err, -EFBIG, "the file %s larger than %d MiB; change it with run_command, as sed does",
                      when, MAX_FILE >> 20)
               : 0;
}

static int read_whole(Sandbox *sandbox, const char *path, Buf *out, Error *err) {
    _guest_file_ GuestFile file = {};
    TRY(guest_file_open(sandbox, REQ_READ, path, &file, err));
    for (Str piece; TRY(guest_file_next(&file, &piece, err));) {
        buf_append(out, piece);
        TRY(check_size(out, "is", err));
    }
    return 0;
}

typedef struct {
    Str content, old, new;
    bool replaces_all;
    Buf *result;
    Error *err;
} Edit;

/* Where `wanted` first begins, or the length of `text`. */
static size_t find(Str text, Str wanted) {
    const char *found = memmem(text.ptr, text.len, wanted.ptr, wanted.len);
    return found ? (size_t)(found - text.ptr) : text.len;
}

static int check_matches(const Edit *edit) {
    size_t first = find(edit->content, edit->old);
    Str rest = str_skip(edit->content, first + 1); /* as matches may overlap */
    if (first == edit->content.len)
        return fail(edit->err, -ESRCH,
                    "\"old_text\" is not in the file; read the file, and copy it with its exact spaces and "
                    "line ends");
    if (!edit->replaces_all && find(rest, edit->old) < rest.len)
        return fail(
            edit->err, -ENOTUNIQ,
            "\"old_text\" is in the file more than once; add the text around it, or set \"replace_all\"");
    return 0;
}

/* Returns how many it replaced. */
static int apply_edit(void *argument) {
    const Edit *edit = argument;
    Str rest = edit->content;
    int count = 0;
    TRY(check_matches(edit));
    for (size_t at; buf_len(edit->result) <= MAX_FILE && (at = find(rest, edit->old)) < rest.len; count++) {
        buf_append(edit->result, str_head(rest, at));
        buf_append(edit->result, edit->new);
        rest = str_skip(rest, at + edit->old.len);
    }
    buf_append(edit->result, rest);
    return check_size(edit->result, "would be", edit->err) ?: count;
}

static int edit_file(Sandbox *sandbox, const json_t *arguments, Buf *out, Error *err) {
    const char *path = json_text(arguments, "path");
    _buf_ Buf content = {}, result = {};
    _cleanup_(turn_end) Turn turn = {sandbox};
    TRY(turn_await(&turn, err));
    TRY(read_whole(sandbox, path, &content, err));
    Edit edit = {
        .content = buf_str(&content),
        .old = json_str(json_object_get(arguments, "old_text")),
        .new = json_str(json_object_get(arguments, "new_text")),
        .replaces_all = argument_flag(arguments, "replace_all"),
        .result = &result,
        .err = err,
    };
    int count = TRY(fiber_offload(apply_edit, &edit));
    TRY(fiber_maybe_yield()); /* which notices a cancellation */
    TRY(guest_file_write(sandbox, path, buf_str(&result), err));
    text_note(out, "replaced %d %s", count, count == 1 ? "match" : "matches");
    return 0;
}

const McpTool edit_file_tool = {
    .name = "edit_file",
    .description =
        "Replace an exact piece of text in a file of up to 2 MiB in the sandbox. It fails, and changes "
        "nothing, unless that text is there exactly once or replace_all is set. The file keeps its mode.",
    .parameters =
        (const Parameter[]){FILE_PARAMETER,
                            {"old_text", PARAMETER_STRING,
                             "The text to replace, exactly as it is, and not a pattern", 1, MAX_FILE,
                             .is_required = true},
                            {"new_text", PARAMETER_STRING, "What takes its place; empty to delete it", 0,
                             MAX_FILE, .is_required = true},
                            {"replace_all", PARAMETER_BOOLEAN, "Replace it wherever it occurs"},
                            {}},
    .traits = TOOL_WAKES | TOOL_DESTROYS,
    .call = edit_file,
};
