/* The tools that read, list, write and edit files, as the sandbox's default user. Reads come a page at a
 * time, to fit a model's context. */
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "api/mcp/tools.h"
#include "base/alloc.h"
#include "guest_client/files.h"

#define FILE_PARAMETER \
    {"path", PARAMETER_STRING, "Absolute, or from the user's home", 1, PATH_MAX - 1, .is_required = true}

enum {
    PAGE_BYTES = 32 * KIB,
    PAGE_LINES = 2000,
    MAX_SKIPPED_BYTES = 256 * MIB, /* the guest can only send a file from its start */
    MAX_SKIPPED_ENTRIES = 1000000,
    MAX_FILE = 2 * MIB, /* to write or edit */
};

static FileRequest file_request(const McpTarget *target, const char *path) {
    return (FileRequest){str_from(path), str_from(guest_default_user(target->guest))};
}

/* Adds to the guest's error the tool that would help. Returns `result`. */
static int with_cure(int result, Error *err) {
    static const struct {
        int errno_value;
        const char *cure;
    } cures[] = {
        {ENOENT, "list_files shows what there is"},
        {EISDIR, "list_files shows what is in it"},
        {ENOTDIR, "check the path with list_files"},
        {EACCES, "use run_command, with sudo"},
    };
    FOR_EACH(entry, cures)
        if (entry->errno_value == -result)
            return fail(err, result, "%.600s; %s", err->message, entry->cure);
    return result;
}

typedef struct {
    Call call;
    usec_t deadline; /* for the whole file */
} Download;

static void download_close(Download *download) {
    call_close(&download->call);
}
#define _download_ _cleanup_(download_close)

static int download_open(const McpTarget *target, const char *path, Download *download, Error *err) {
    FileRequest request = file_request(target, path);
    download->deadline = after(GUEST_REPLY_TIMEOUT);
    TRY(guest_record_copy(target->guest, false, &request, err));
    return guest_read_file(guest_channel(target->guest), &request, &download->call, err);
}

static int download_next(Download *download, Str *ret, Error *err) {
    return with_cure(call_read(&download->call, ret, download->deadline, err), err);
}

typedef struct {
    uint64_t line;   /* from 1 */
    uint64_t offset; /* bytes past the start of that line */
} Position;

/* Drops the part of `*bytes` that lies before `goal`, and advances `*at` past it. */
static void advance(Position *at, Position goal, Str *bytes) {
    Str line, rest;
    for (; at->line < goal.line; at->line++)
        if (!str_cut(*bytes, '\n', &line, bytes))
            return;
    bool line_ends = str_cut(*bytes, '\n', &line, &rest);
    size_t count = MIN(goal.offset - at->offset, line.len);
    at->offset = line_ends ? goal.offset : at->offset + count;
    *bytes = str_skip(*bytes, count);
}

static int refuse_binary(Str bytes, Error *err) {
    return str_has(bytes, '\0')
               ? fail(err, -EINVAL, "this is a binary file; look into it with run_command, as `od -c` does")
               : 0;
}

/* Reads a little more than a page from `start`, which shows whether the file goes on. */
static int read_from(Download *file, Position start, Buf *out, Error *err) {
    Position at = {.line = 1};
    uint64_t total = 0;
    for (Str piece; buf_len(out) <= PAGE_BYTES + TEXT_LOOKAHEAD && TRY(download_next(file, &piece, err));) {
        if (total == 0)
            TRY(refuse_binary(piece, err));
        total += piece.len;
        advance(&at, start, &piece);
        buf_append(out, piece);
        if (total - buf_len(out) > MAX_SKIPPED_BYTES)
            return fail(err, -EFBIG, "that is over %d MiB into the file; use run_command, with sed or tail",
                        MAX_SKIPPED_BYTES >> 20);
    }
    if (total > 0 && buf_len(out) == 0)
        return fail(err, ERR_LIMIT_REACHED,
                    "the file ends before that, after %" PRIu64 " bytes; give a lower line or offset", total);
    return 0;
}

/* Returns whole lines, or part of one that is longer than a page, and moves `*at` past them. */
static Str take_page(Str bytes, uint64_t max_lines, Position *at) {
    Str room = text_head(bytes, PAGE_BYTES), rest = room, line;
    uint64_t count = 0;
    for (Str after_line; count < max_lines && str_cut(rest, '\n', &line, &after_line); rest = after_line)
        count++;
    if (count == 0) {
        at->offset += room.len;
        return room;
    }
    bool has_ended = count < max_lines && room.len == bytes.len;
    *at = (Position){.line = at->line + count};
    return has_ended ? room : str_head(room, room.len - rest.len);
}

static int read_file(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    _download_ Download file = {};
    _buf_ Buf bytes = {};
    Position at = {argument_number(arguments, "line"), argument_number(arguments, "offset")};
    TRY(download_open(target, json_text(arguments, "path"), &file, err));
    TRY(read_from(&file, at, &bytes, err));

    Str page = take_page(buf_str(&bytes), argument_number(arguments, "lines"), &at);
    TRY(refuse_binary(page, err));
    if (text_append(out, page) > 0)
        text_note(out, "bytes that are not UTF-8 are shown as \uFFFD");
    if (page.len == 0)
        text_note(out, "the file is empty");
    else if (page.len < buf_len(&bytes) && at.offset > 0)
        text_note(out, "this line is longer; go on with line %" PRIu64 " and offset %" PRIu64, at.line,
                  at.offset);
    else if (page.len < buf_len(&bytes))
        text_note(out, "there is more; go on with line %" PRIu64, at.line);
    return 0;
}

const McpTool read_file_tool = {
    .name = "read_file",
    .description =
        "Read a text file in the sandbox. You get its exact text, with no line numbers, and at most 32 "
        "KiB at a time. If there is more, a last line in brackets says how to go on.",
    .parameters =
        (const Parameter[]){
            FILE_PARAMETER,
            {"line", PARAMETER_INTEGER, "The first line to show", 1, MAX_SKIPPED_BYTES, .fallback = 1},
            {"lines", PARAMETER_INTEGER, "The most lines to show", 1, PAGE_BYTES, .fallback = PAGE_LINES},
            {"offset", PARAMETER_INTEGER, "Bytes of the first line to skip, to go on within a very long one",
             0, MAX_SKIPPED_BYTES},
            {}},
    .traits = TOOL_WAKES | TOOL_READS_ONLY,
    .call = read_file,
};

/* A name may hold a line break, and must not pass for two entries. */
static void append_name(Buf *out, Str name) {
    _free_ char *text = str_dup(str_head(name, PATH_MAX));
    text_sanitize(text);
    buf_append(out, str_from(text));
}

static void append_entry(Buf *out, const FileInfo *file) {
    append_name(out, file->name);
    if (S_ISDIR(file->mode))
        buf_append(out, STR("/"));
    if (S_ISREG(file->mode))
        buf_printf(out, "\t%" PRIu64, file->size);
    if (S_ISLNK(file->mode)) {
        buf_append(out, STR(" -> "));
        append_name(out, file->target);
    }
    buf_append(out, STR("\n"));
}

static int list_files(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    _call_ Call call = {};
    _file_info_ FileInfo file = {};
    const char *path = json_text(arguments, "path");
    FileRequest request = file_request(target, *path ? path : ".");
    uint64_t offset = argument_number(arguments, "offset"), count = 0;
    usec_t deadline = after(GUEST_REPLY_TIMEOUT);
    TRY(guest_list(guest_channel(target->guest), &request, 1, &call, err));
    for (; TRY(with_cure(guest_list_next(&call, &file, deadline, err), err)); count++) {
        _buf_ Buf entry = {};
        if (count >= offset)
            append_entry(&entry, &file);
        if (count == offset + PAGE_LINES || buf_len(out) + buf_len(&entry) > PAGE_BYTES) {
            text_note(out, "there is more; go on with offset %" PRIu64, count);
            return 0;
        }
        buf_append(out, buf_str(&entry));
    }
    if (count <= offset)
        text_note(out, "the folder has %" PRIu64 " entries", count);
    return 0;
}

const McpTool list_files_tool = {
    .name = "list_files",
    .description =
        "List one folder in the sandbox, by name, hidden files included. A file has its size in bytes, "
        "a folder ends with /, and a link has -> and its target. To search a tree, use run_command.",
    .parameters =
        (const Parameter[]){{"path", PARAMETER_STRING,
                             "Absolute, or from the user's home, which is the default", 0, PATH_MAX - 1},
                            {"offset", PARAMETER_INTEGER, "Entries to skip, to go on with a long list", 0,
                             MAX_SKIPPED_ENTRIES},
                            {}},
    .traits = TOOL_WAKES | TOOL_READS_ONLY,
    .call = list_files,
};

/* Models send several edits of one file at once, and each must see the one before. So the changes in one
 * sandbox hold a lock, which exists while any of them needs it. */
typedef struct EditLock {
    char sandbox[SANDBOX_ID_SIZE];
    Lock lock;
    unsigned references;
    LIST_ENTRY(EditLock) link;
} EditLock;

static LIST_HEAD(, EditLock) edit_locks;

static EditLock *edit_lock_ref(const char *sandbox) {
    EditLock *found = LIST_FIRST(&edit_locks);
    while (found && !streq(found->sandbox, sandbox))
        found = LIST_NEXT(found, link);
    if (!found) {
        found = NEW(EditLock);
        STR_COPY(found->sandbox, str_from(sandbox));
        LIST_INSERT_HEAD(&edit_locks, found, link);
    }
    found->references++;
    return found;
}

static void edit_lock_unref(EditLock *edit_lock) {
    if (--edit_lock->references > 0)
        return;
    LIST_REMOVE(edit_lock, link);
    free(edit_lock);
}

static int edit_lock_acquire(const McpTarget *target, EditLock **ret, Error *err) {
    EditLock *edit_lock = edit_lock_ref(mcp_target_id(target));
    int r = lock_acquire(&edit_lock->lock, after(GUEST_REPLY_TIMEOUT));
    if (r < 0) {
        edit_lock_unref(edit_lock);
        return r == -ETIMEDOUT ? fail(err, r, "an earlier change of a file has not ended; try again") : r;
    }
    *ret = edit_lock;
    return 0;
}

static void edit_lock_release(EditLock *edit_lock) {
    lock_release(&edit_lock->lock);
    edit_lock_unref(edit_lock);
}
DEFINE_CLEANUP(EditLock *, edit_lock_release)

/* The guest replaces the file atomically, and keeps its mode. */
static int write_whole(const McpTarget *target, const char *path, Str content, Error *err) {
    _call_ Call call = {};
    FileRequest request = file_request(target, path);
    usec_t deadline = after(GUEST_REPLY_TIMEOUT);
    TRY(guest_record_copy(target->guest, true, &request, err));
    TRY(guest_write_file(guest_channel(target->guest), &request, FILE_MODE_KEEP, NULL, &call, err));
    int r = call_write(&call, content, deadline, err);
    TRY(r == -ETIMEDOUT ? fail(err, r, "the sandbox did not take the file in time; try again") : r);
    return with_cure(guest_finish_write(&call, NULL, deadline, err), err);
}

static int write_file(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    Str content = json_str(json_object_get(arguments, "content"));
    _cleanup_(edit_lock_releasep) EditLock *held = NULL;
    TRY(edit_lock_acquire(target, &held, err));
    TRY(write_whole(target, json_text(arguments, "path"), content, err));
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

static int read_whole(const McpTarget *target, const char *path, Buf *out, Error *err) {
    _download_ Download file = {};
    TRY(download_open(target, path, &file, err));
    for (Str piece; TRY(download_next(&file, &piece, err));) {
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

static int edit_file(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    const char *path = json_text(arguments, "path");
    _buf_ Buf content = {}, result = {};
    _cleanup_(edit_lock_releasep) EditLock *held = NULL;
    TRY(edit_lock_acquire(target, &held, err));
    TRY(read_whole(target, path, &content, err));
    Edit edit = {
        .content = buf_str(&content),
        .old = json_str(json_object_get(arguments, "old_text")),
        .new = json_str(json_object_get(arguments, "new_text")),
        .replaces_all = argument_flag(arguments, "replace_all"),
        .result = &result,
        .err = err,
    };
    int count = TRY(fiber_offload(apply_edit, &edit));
    TRY(fiber_maybe_yield()); /* a request that was cancelled meanwhile must not write */
    TRY(write_whole(target, path, buf_str(&result), err));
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
