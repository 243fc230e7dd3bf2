#include "test.h"

#include "base/text.h"

static void put_utf16(Buf *out, uint32_t unit, bool is_big_endian) {
    buf_put_uint(out, is_big_endian ? unit : (unit & 0xff) << 8 | unit >> 8, 2);
}

static void encode_utf16(Str text, bool is_big_endian, Buf *out) {
    for (uint32_t point; text.len > 0;) {
        text = str_skip(text, utf8_decode(text, &point));
        if (point > 0xffff)
            put_utf16(out, 0xd800 + ((point - 0x10000) >> 10), is_big_endian);
        put_utf16(out, point > 0xffff ? 0xdc00 + (point & 0x3ff) : point, is_big_endian);
    }
}

TEST(text_is_the_same_however_it_is_saved) {
    static const char *const characters[] = {"a", " ", "\t", "é", "語", "😀", "\n"};
    static const char *const line_ends[] = {"\n", "\r\n", "\r"};
    FOR_EACH_CASE(2000) {
        _buf_ Buf clean = {}, saved = {}, wide = {}, text = {};
        const char *line_end = ANY_OF(line_ends);
        bool is_wide = any_below(2);
        buf_append(&saved, is_wide || any_below(2) ? STR("\xef\xbb\xbf") : STR(""));
        for (size_t count = any_below(30); count > 0; count--) {
            const char *character = ANY_OF(characters);
            buf_append(&clean, str_from(character));
            buf_append(&saved, str_from(*character == '\n' ? line_end : character));
        }
        encode_utf16(buf_str(&saved), any_below(2), &wide);
        assert_ok(text_decode(buf_str(is_wide ? &wide : &saved), &text, NULL));
        assert_string_equal(buf_cstr(&text), buf_cstr(&clean));
    }
}

TEST(text_keeps_a_lone_cr_and_loses_the_marks_of_joined_files) {
    _buf_ Buf text = {};
    assert_ok(text_decode(STR("\xef\xbb\xbftr -d '\r'\r\n\xef\xbb\xbfnext"), &text, NULL));
    assert_str(buf_str(&text), "tr -d '\r'\nnext");
}

TEST(text_in_another_encoding_is_refused_with_its_line) {
    const struct {
        Str bytes;
        const char *cause;
    } cases[] = {
        {STR("one\ncaf\xe9\n"), "line 2 is not text in UTF-8"},
        {STR("o\0n\0"), "line 1 is not text in UTF-8"},              /* UTF-16 with no mark */
        {STR("\xff\xfe\0\0o\0\0\0"), "line 1 is not text in UTF-8"}, /* UTF-32 */
        {STR("\xff\xfeo\0n"), "damaged UTF-16"},
    };
    FOR_EACH(each, cases) {
        _buf_ Buf text = {};
        Error err;
        assert_fails(text_decode(each->bytes, &text, &err), -EILSEQ);
        assert_mentions(err, each->cause);
        assert_int_equal(buf_len(&text), 0);
    }
}
