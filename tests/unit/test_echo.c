#include "test.h"

#define ZLIB_CONST
#include <brotli/encode.h>
#include <zlib.h>
#include <zstd.h>

#include "gateway/credentials.h"
#include "gateway/echo.h"
#include "gateway/echo_frames.h"

#define VALUE "s3c/r+t \"%41\\\xc3\xa9\xf0\x9f\x94\x91=="
#define PLACEHOLDER "airlock-placeholder-KEY"

static const struct {
    const char *echo, *stand_in;
} forms[] = {
    {VALUE, PLACEHOLDER},
    {"s3c%2Fr%2Bt%20%22%2541%5C%C3%A9%F0%9F%94%91%3D%3D", PLACEHOLDER},
    {"%733c/r%2bt+%22%2541%5c%c3%a9%f0%9f%94%91==", PLACEHOLDER},
    {"s3c\\/r\\u002Bt \\\"%41\\\\\\u00e9\\ud83d\\udd11\\u003d=", PLACEHOLDER},
    {"s3c&#x2F;r&#43;t &quot;%41\\&#233;&#x1f511;&#061;=", PLACEHOLDER},
    {"dTpzM2Mvcit0ICIlNDFcw6nwn5SRPT0=", "dTphaXJsb2NrLXBsYWNlaG9sZGVyLUtFWQ=="},
};

static void load_needles(Needles *needles) {
    _cleanup_(credentials_free) Credentials credentials = {};
    json_auto_t *secrets =
        json_pack("[{ss, s[s], ss}]", "name", "KEY", "to", "a.test=basic:u", "value", VALUE);
    assert_ok(credentials_load(&credentials, secrets, NULL));
    credentials_add_needles(&credentials, &(Host){"b.test"}, needles);
    assert_int_equal(needles->count, 0);
    credentials_add_needles(&credentials, &(Host){"a.test"}, needles);
}

static void put_zlib(Buf *out, Str text, int window_bits) {
    z_stream zlib = {.next_in = (const Bytef *)text.ptr,
                     .avail_in = (uInt)text.len,
                     .next_out = (Bytef *)buf_reserve(out, text.len + 200),
                     .avail_out = (uInt)text.len + 200};
    assert_int_equal(deflateInit2(&zlib, (int)any_below(10), Z_DEFLATED, window_bits, 1, Z_DEFAULT_STRATEGY),
                     Z_OK);
    assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    buf_commit(out, zlib.total_out);
    deflateEnd(&zlib);
}

static const char *const codings[] = {"identity", "gzip", "deflate", "Deflate", "br", "zstd"};

static void encode(const char *coding, Str text, Buf *out) {
    size_t size = text.len + 200;
    if (streq(coding, "identity")) {
        buf_append(out, text);
    } else if (streq(coding, "br")) {
        assert_true(BrotliEncoderCompress(1, 10, BROTLI_MODE_GENERIC, text.len, (const uint8_t *)text.ptr,
                                          &size, (uint8_t *)buf_reserve(out, size)));
        buf_commit(out, size);
    } else if (streq(coding, "zstd")) {
        buf_commit(out, ZSTD_compress(buf_reserve(out, size), size, text.ptr, text.len, 1));
    } else {
        put_zlib(out, text, streq(coding, "gzip") ? 16 + 9 : streq(coding, "deflate") ? 9 : -9);
    }
}

/* Gives `first` bytes, and then `size` at a time. */
typedef struct {
    HttpSource source;
    Str rest;
    size_t first, size;
} Pieces;

static int read_pieces(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Pieces *pieces = (Pieces *)source;
    *ret = str_head(pieces->rest, pieces->first ?: pieces->size);
    pieces->rest = str_skip(pieces->rest, ret->len);
    pieces->first = 0;
    return ret->len > 0;
}

static int scrub(const Needles *needles, const char *coding, Pieces pieces, Buf *out) {
    _cleanup_(echo_free) Echo echo = {.scrubber.needles = needles};
    _head_ HttpHead response = {.status = 200, .framing = HTTP_CHUNKED};
    http_add_field(&response, STR("Content-Encoding"), str_from(coding));
    pieces.source.read = read_pieces;
    assert_ok(echo_start(&echo, &response, &pieces.source, NULL));
    return http_gather(&echo.content, out, SIZE_MAX, NEVER, NULL);
}

/* With a false start in front, and `padding` bytes before that. */
static void compose(Buf *out, size_t padding, const char *middle) {
    buf_printf(out, "%*s%s%s.", (int)padding, "", padding % 2 ? "s3c/" : "", middle);
}

TEST(an_echo_is_replaced_at_every_offset_and_chunk_boundary_in_each_coding) {
    _cleanup_(needles_free) Needles needles = {};
    load_needles(&needles);
    FOR_EACH_CASE(40) {
        FOR_EACH(form, forms) {
            FOR_EACH(coding, codings) {
                _buf_ Buf text = {}, expected = {}, coded = {};
                /* The later ones lie across the edge of a decoder's output. */
                size_t padding = seed_ <= 20 ? seed_ - 1 : 32768 - 3 * (seed_ - 20);
                compose(&text, padding, form->echo);
                compose(&expected, padding, form->stand_in);
                encode(*coding, buf_str(&text), &coded);
                for (size_t cut = buf_len(&coded) - MIN(buf_len(&coded), padding < 100 ? 200 : 3);
                     cut <= buf_len(&coded); cut++) {
                    _buf_ Buf out = {};
                    assert_int_equal(scrub(&needles, *coding,
                                           (Pieces){{}, buf_str(&coded), cut, cut ? SIZE_MAX : 1}, &out),
                                     1);
                    assert_string_equal(buf_cstr(&out), buf_cstr(&expected));
                }
            }
        }
    }
}

TEST(content_that_is_cut_or_damaged_releases_no_start_of_a_secret) {
    _cleanup_(needles_free) Needles needles = {};
    load_needles(&needles);
    FOR_EACH_CASE(2000) {
        _buf_ Buf coded = {}, out = {};
        const char *coding = codings[1 + any_below(COUNT(codings) - 1)];
        encode(coding, STR("before " VALUE " after"), &coded);
        Str cut = str_head(buf_str(&coded), 1 + any_below(buf_len(&coded) - 1));
        assert_fails(scrub(&needles, coding, (Pieces){{}, cut, 0, 1 + any_below(9)}, &out), EBADMSG);
        assert_null(strstr(buf_cstr(&out), "s3"));
    }
}

TEST(other_text_passes_unchanged_and_waits_only_if_it_could_begin_a_secret) {
    _cleanup_(needles_free) Needles needles = {};
    load_needles(&needles);
    FOR_EACH_CASE(2000) {
        _cleanup_(scrubber_free) Scrubber scrubber = {.needles = &needles};
        _buf_ Buf text = {}, out = {};
        for (size_t count = any_below(8); count > 0; count--) {
            size_t before = buf_len(&text);
            any_text(&text, 0, 9, any_below(2) ? "s3c/%\\u07dT" : NULL);
            scrub_piece(&scrubber, str_skip(buf_str(&text), before), &out);
        }
        buf_append(&text, STR("\n"));
        scrub_piece(&scrubber, STR("\n"), &out);
        assert_true(str_equal(buf_str(&out), buf_str(&text)));
    }
}

TEST(the_sizes_of_the_pieces_do_not_tell_whether_a_guess_begins_a_secret) {
    _cleanup_(needles_free) Needles needles = {};
    size_t sizes[2] = {};
    load_needles(&needles);
    FOR_EACH(size, sizes) {
        _cleanup_(echo_free) Echo echo = {.scrubber.needles = &needles};
        _buf_ Buf text = {};
        Str piece;
        buf_printf(&text, "%1000s and more", size == sizes ? "s3c" : "s3x");
        Pieces pieces = {{read_pieces}, buf_str(&text), 0, 1000};
        assert_ok(
            echo_start(&echo, &(HttpHead){.status = 200, .framing = HTTP_CHUNKED}, &pieces.source, NULL));
        assert_int_equal(echo.content.read(&echo.content, &piece, NEVER, NULL), 1);
        *size = piece.len;
    }
    assert_int_equal(sizes[0], sizes[1]);
}

static void scrub_in_pieces(const Needles *needles, Str text, size_t size, Buf *out) {
    _cleanup_(scrubber_free) Scrubber scrubber = {.needles = needles};
    for (; text.len > 0; text = str_skip(text, size))
        scrub_piece(&scrubber, str_head(text, size), out);
    scrub_end(&scrubber, out);
}

TEST(a_planted_cookie_neither_uncovers_a_secret_nor_tests_a_guess_at_one) {
    _cleanup_(needles_free) Needles needles = {};
    needles_add(&needles, STR("password-1234"), STR("P"));
    needles_add_doubtful(&needles, STR("session-56789"), STR("S"));
    static const Str planted[] = {STR("the key"), STR("the key is pa"), STR("password-1234 and"),
                                  STR("34 and the id"), STR("the id is se")};
    FOR_EACH(guess, planted)
        needles_add_doubtful(&needles, *guess, STR("G"));
    for (size_t size = 1; size < 60; size++) {
        _buf_ Buf out = {};
        scrub_in_pieces(&needles, STR("the key is password-1234 and the id is session-56789."), size, &out);
        assert_string_equal(buf_cstr(&out), "G is P and GS.");
    }
}

TEST(doubtful_needles_can_be_forgotten_alone) {
    _cleanup_(needles_free) Needles needles = {};
    _buf_ Buf out = {};
    needles_add_doubtful(&needles, STR("session-56789"), STR("S"));
    needles_add(&needles, STR("password-1234"), STR("P"));
    needles_forget_doubtful(&needles);
    scrub_in_pieces(&needles, STR("session-56789 password-1234"), SIZE_MAX, &out);
    assert_string_equal(buf_cstr(&out), "session-56789 P");
}

static void spell_anyhow(Str secret, Buf *out) {
    size_t rarity = 1 + any_below(40);
    for (const char *c = secret.ptr; c < secret.ptr + secret.len; c++) {
        switch (any_below(rarity) ? 4 : any_below(4)) {
        case 0:
            buf_printf(out, "%%%02X", *c);
            break;
        case 1:
            buf_printf(out, "\\u%04x", *c);
            break;
        case 2:
            buf_printf(out, is_alnum(*c) ? "%c" : "&#%03d;", *c);
            break;
        case 3:
            buf_printf(out, "%c", *c == ' ' ? '+' : *c);
            break;
        default:
            buf_printf(out, "%c", *c);
        }
    }
}

TEST(the_search_skips_no_spelling_of_any_secret) {
    FOR_EACH_CASE(5000) {
        _cleanup_(needles_free) Needles needles = {};
        _buf_ Buf secret = {}, text = {}, expected = {}, out = {};
        for (size_t count = 1 + any_below(3); count > 0; count--) {
            buf_clear(&secret);
            buf_printf(&secret, "%zu", count);
            any_text(&secret, 0, 80, "abcXYZ/-_ <\"");
            buf_append(&secret, STR("="));
            needles_add(&needles, buf_str(&secret), STR("!"));
        }
        any_text(&text, 0, 200, "qrs~.\n");
        buf_printf(&expected, "%s!", buf_cstr(&text));
        spell_anyhow(buf_str(&secret), &text);
        size_t end = buf_len(&text);
        any_text(&text, 0, 100, "qrs~.\n");
        buf_append(&expected, str_skip(buf_str(&text), end));
        scrub_in_pieces(&needles, buf_str(&text), 1 + any_below(500), &out);
        assert_string_equal(buf_cstr(&out), buf_cstr(&expected));
    }
}

static void put_frame(Buf *out, unsigned first_byte, Str payload) {
    buf_put_uint(out, first_byte << 8 | payload.len, 2);
    buf_append(out, payload);
}

TEST(an_echo_is_replaced_across_websocket_frames) {
    _cleanup_(needles_free) Needles needles = {};
    load_needles(&needles);
    FOR_EACH_CASE(1000) {
        _cleanup_(scrubber_free) Scrubber scrubber = {.needles = &needles};
        _cleanup_(echo_frames_free) EchoFrames frames = {.scrubber = &scrubber};
        _buf_ Buf wire = {}, in = {}, out = {}, message = {};
        Str text = STR("<" VALUE "> s3c"), start = str_head(text, any_below(text.len));
        put_frame(&wire, 0x01, start);
        put_frame(&wire, 0x89, STR(VALUE));
        put_frame(&wire, 0x80, str_skip(text, start.len));
        for (Str rest = buf_str(&wire), piece; (piece = str_head(rest, 1 + any_below(20))).len;
             rest = str_skip(rest, piece.len)) {
            buf_append(&in, piece);
            assert_ok(echo_frames_pass(&frames, &in, &out, NULL));
        }

        Reader reader = {.rest = buf_str(&out)};
        assert_int_equal(read_u8(&reader), 0x01);
        buf_append(&message, read_bytes(&reader, read_u8(&reader)));
        assert_int_equal(read_u8(&reader), 0x89);
        assert_str(read_bytes(&reader, read_u8(&reader)), PLACEHOLDER);
        assert_int_equal(read_u8(&reader), 0x80);
        buf_append(&message, read_bytes(&reader, read_u8(&reader)));
        assert_string_equal(buf_cstr(&message), "<" PLACEHOLDER "> s3c");

        put_frame(&in, 0xc1, STR("compressed"));
        assert_fails(echo_frames_pass(&frames, &in, &out, NULL), EBADMSG);
    }
}
