/* The tools that show files and folders, a page at a time. */
#include <inttypes.h>
#include <sys/stat.h>

#include "api/mcp/guest_file.h"

enum {
    PAGE_BYTES = 32 * KIB,
    PAGE_LINES = 2000,
    MAX_PASSED_BYTES = 256 * MIB, /* the agent reads only from the start of a file */
    MAX_PASSED_ENTRIES = 1000000,
};

typedef struct {
    uint64_t line;   /* from 1 */
    uint64_t offset; /* bytes past the start of that line */
} Position;

/* Takes off `*bytes` what lies before `goal`, and moves `*at` along with that. */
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

/* A little more than a page from `start`, or else all that there is. */
static int read_from(GuestFile *file, Position start, Buf *out, Error *err) {
    Position at = {.line = 1};
    uint64_t total = 0;
    for (Str piece; buf_len(out) <= PAGE_BYTES + TEXT_LOOKAHEAD && TRY(guest_file_next(file, &piece, err));) {
        if (total == 0)
            TRY(refuse_binary(piece, err));
        total += piece.len;
        advance(&at, start, &piece);
        buf_append(out, piece);
        if (total - buf_len(out) > MAX_PASSED_BYTES)
            return fail(err, -EFBIG, "that is over %d MiB into the file; use run_command, with sed or tail",
                        MAX_PASSED_BYTES >> 20);
    }
    if (total > 0 && buf_len(out) == 0)
        return fail(err, ERR_LIMIT_REACHED,
                    "the file ends before that, after %" PRIu64 " bytes; give a lower line or offset", total);
    return 0;
}

/* Whole lines, or part of one that is longer than a page. Moves `*at` past them. */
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

static int read_file(Sandbox *sandbox, const json_t *arguments, Buf *out, Error *err) {
    _guest_file_ GuestFile file = {};
    _buf_ Buf bytes = {};
    Position at = {argument_number(arguments, "line"), argument_number(arguments, "offset")};
    TRY(guest_file_open(sandbox, REQ_READ, json_text(arguments, "path"), &file, err));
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
            {"line", PARAMETER_INTEGER, "The first line to show", 1, MAX_PASSED_BYTES, .fallback = 1},
            {"lines", PARAMETER_INTEGER, "The most lines to show", 1, PAGE_BYTES, .fallback = PAGE_LINES},
            {"offset", PARAMETER_INTEGER, "Bytes of the first line to skip, to go on within a very long one",
             0, MAX_PASSED_BYTES},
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

static void append_entry(Buf *out, Str fields) {
    mode_t mode = (mode_t)field_uint(fields, TAG_MODE);
    append_name(out, field_get(fields, TAG_NAME));
    if (S_ISDIR(mode))
        buf_append(out, STR("/"));
    if (S_ISREG(mode))
        buf_printf(out, "\t%" PRIu64, field_uint(fields, TAG_SIZE));
    if (S_ISLNK(mode)) {
        buf_append(out, STR(" -> "));
        append_name(out, field_get(fields, TAG_TARGET));
    }
    buf_append(out, STR("\n"));
}

static int list_files(Sandbox *sandbox, const json_t *arguments, Buf *out, Error *err) {
    _guest_file_ GuestFile folder = {};
    const char *path = json_text(arguments, "path");
    uint64_t offset = argument_number(arguments, "offset"), count = 0;
    TRY(guest_file_open(sandbox, REQ_LIST, *path ? path : ".", &folder, err));
    for (Str fields; TRY(guest_file_next(&folder, &fields, err)); count++) {
        _buf_ Buf entry = {};
        if (count >= offset)
            append_entry(&entry, fields);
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
                             MAX_PASSED_ENTRIES},
                            {}},
    .traits = TOOL_WAKES | TOOL_READS_ONLY,
    .call = list_files,
};
