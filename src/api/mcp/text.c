#include "api/mcp/text.h"

#include <inttypes.h>

size_t text_append(Buf *out, Str bytes) {
    size_t replaced = 0;
    while (bytes.len > 0) {
        uint32_t point;
        size_t length = bytes.ptr[0] ? utf8_decode(bytes, &point) : 0;
        buf_append(out, length ? str_head(bytes, length) : STR("\uFFFD"));
        replaced += length == 0;
        bytes = str_skip(bytes, MAX(length, 1));
    }
    return replaced;
}

typedef struct {
    size_t start, end;
} Span;

/* The character that a cut at `at` would split, or else the empty span there. */
static Span straddling(Str bytes, size_t at) {
    for (size_t start = at - MIN(at, TEXT_LOOKAHEAD); start < at && at < bytes.len; start++) {
        uint32_t point;
        size_t end = start + utf8_decode(str_skip(bytes, start), &point);
        if (end > at)
            return (Span){start, end};
    }
    return (Span){at, at};
}

Str text_head(Str bytes, size_t limit) {
    return str_head(bytes, straddling(bytes, limit).start);
}

static bool is_line_end(char byte) {
    return byte == '\n' || byte == '\r';
}

Str text_last_line(Str bytes) {
    size_t end = bytes.len;
    while (end > 0 && (is_line_end(bytes.ptr[end - 1]) || str_has(STR(" \t"), bytes.ptr[end - 1])))
        end--;
    size_t start = end;
    while (start > 0 && !is_line_end(bytes.ptr[start - 1]))
        start--;
    return str_trim(str_skip(str_head(bytes, end), start));
}

void text_note(Buf *out, const char *format, ...) {
    Str before = buf_str(out);
    buf_append(out, before.len == 0 || before.ptr[before.len - 1] == '\n' ? STR("[") : STR("\n["));
    va_list args;
    va_start(args, format);
    buf_vprintf(out, format, args);
    va_end(args);
    buf_append(out, STR("]\n"));
}

static size_t excess(size_t length, size_t limit) {
    return length - MIN(length, limit);
}

void excerpt_add(Excerpt *excerpt, Str bytes) {
    size_t room = excerpt->head_limit + excerpt->tail_limit - buf_len(&excerpt->first);
    size_t window = TEXT_LOOKAHEAD + excerpt->tail_limit;
    excerpt->total += bytes.len;
    buf_append(&excerpt->first, str_head(bytes, room));
    buf_append(&excerpt->last, str_skip(bytes, excess(bytes.len, window)));
    buf_consume(&excerpt->last, excess(buf_len(&excerpt->last), window));
}

void excerpt_write(const Excerpt *excerpt, Buf *out) {
    Str first = buf_str(&excerpt->first), last = buf_str(&excerpt->last);
    if (excerpt->total == first.len) {
        text_append(out, first);
        return;
    }
    Str head = text_head(first, excerpt->head_limit),
        tail = str_skip(last, straddling(last, TEXT_LOOKAHEAD).end);
    text_append(out, head);
    text_note(out, "%" PRIu64 " bytes are left out here; to see them, send the output to a file",
              excerpt->total - head.len - tail.len);
    text_append(out, tail);
}

void excerpt_free(Excerpt *excerpt) {
    buf_free(&excerpt->first);
    buf_free(&excerpt->last);
}
