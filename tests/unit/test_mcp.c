#include "test.h"

#include "api/mcp/text.h"

/* Bytes, and what they should be shown as. None combines with its neighbours. */
static const struct Unit {
    Str raw, shown;
} units[] = {
#define SAME(text) {STR(text), STR(text)}
    SAME("a"),
    SAME("\n"),
    SAME("\u00e9"),
    SAME("\u20ac"),
    SAME("\U0001F600"),
    {STR("\0"), STR("\uFFFD")},
    {STR("\xff"), STR("\uFFFD")},
    {STR("\xe2"), STR("\uFFFD")},
    {STR("\xf0"), STR("\uFFFD")},
};

typedef struct {
    const struct Unit *items[64];
    size_t count;
    Buf raw;
} Stream;

static void any_stream(Stream *stream) {
    stream->count = any_below(COUNT(stream->items));
    for (size_t i = 0; i < stream->count; i++) {
        stream->items[i] = &ANY_OF(units);
        buf_append(&stream->raw, stream->items[i]->raw);
    }
}

/* Shows the units that lie wholly within those bytes, and returns how many bytes that is. */
static size_t show_within(const Stream *stream, size_t from, size_t to, Buf *out) {
    size_t taken = 0;
    for (size_t i = 0, at = 0; i < stream->count; at += stream->items[i++]->raw.len) {
        if (at < from || at + stream->items[i]->raw.len > to)
            continue;
        buf_append(out, stream->items[i]->shown);
        taken += stream->items[i]->raw.len;
    }
    return taken;
}

static void expect_excerpt(const Stream *stream, size_t head, size_t tail, Buf *out) {
    _buf_ Buf end = {};
    size_t total = buf_len(&stream->raw);
    if (total <= head + tail) {
        show_within(stream, 0, total, out);
        return;
    }
    size_t kept = show_within(stream, 0, head, out) + show_within(stream, total - tail, total, &end);
    text_note(out, "%zu bytes are left out here; to see them, send the output to a file", total - kept);
    buf_append(out, buf_str(&end));
}

static void add_in_pieces(Excerpt *excerpt, Str bytes) {
    for (size_t size; bytes.len > 0; bytes = str_skip(bytes, size)) {
        size = any_below(any_below(4) ? 5 : 100);
        excerpt_add(excerpt, str_head(bytes, size));
    }
}

TEST(an_excerpt_keeps_every_whole_character_that_fits_however_the_bytes_arrive) {
    FOR_EACH_CASE(20000) {
        _excerpt_ Excerpt excerpt = {.head_limit = 3 + any_below(30), .tail_limit = 3 + any_below(30)};
        _buf_ Buf shown = {}, expected = {};
        Stream stream = {};
        any_stream(&stream);
        add_in_pieces(&excerpt, buf_str(&stream.raw));
        excerpt_write(&excerpt, &shown);
        expect_excerpt(&stream, excerpt.head_limit, excerpt.tail_limit, &expected);
        buf_free(&stream.raw);
        assert_str(buf_str(&shown), buf_cstr(&expected));
    }
}

TEST(the_last_line_is_found_whatever_blank_lines_follow_it) {
    FOR_EACH_CASE(300) {
        _buf_ Buf bytes = {};
        Str line = any_below(4) ? STR("50% done") : STR("");
        buf_append(&bytes, line.len && any_below(2) ? STR("earlier\n49%\r ") : STR(""));
        buf_append(&bytes, line);
        for (size_t blanks = any_below(8); blanks > 0; blanks--)
            buf_append(&bytes, (Str){&" \t\r\n"[any_below(4)], 1});
        assert_true(str_equal(text_last_line(buf_str(&bytes)), line));
    }
}

TEST(an_excerpt_of_any_bytes_is_text_and_takes_bounded_memory) {
    FOR_EACH_CASE(300) {
        _excerpt_ Excerpt excerpt = {.head_limit = 3 + any_below(30), .tail_limit = 3 + any_below(30)};
        _buf_ Buf bytes = {}, shown = {};
        any_text(&bytes, 0, 20000, any_below(2) ? NULL : "a\x80\x9f\xa0\xbf\xc0\xc3\xe0\xed\xf0\xf4");
        add_in_pieces(&excerpt, buf_str(&bytes));
        excerpt_write(&excerpt, &shown);
        assert_true(str_is_utf8(buf_str(&shown)) && !str_has(buf_str(&shown), '\0'));
        assert_in_range(buf_len(&shown), 0, 3 * (excerpt.head_limit + excerpt.tail_limit) + 80);
        assert_in_range(excerpt.first.capacity + excerpt.last.capacity, 0, 512);
    }
}
