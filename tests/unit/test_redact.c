#include "test.h"

#define ZLIB_CONST
#include <brotli/encode.h>
#include <stdio.h>
#include <sys/mman.h>
#include <zlib.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "crypto/primitives.h"
#include "gateway/credentials/cookies.h"
#include "gateway/redact/response.h"
#include "gateway/redact/websocket.h"

#define VALUE "s3c/r+t \"%41\\\xc3\xa9\xf0\x9f\x94\x91=="
#define PLACEHOLDER "airlock-placeholder-KEY"

static const struct {
    const char *filter, *placeholder;
} forms[] = {
    {VALUE, PLACEHOLDER},
    {"s3c%2Fr%2Bt%20%22%2541%5C%C3%A9%F0%9F%94%91%3D%3D", PLACEHOLDER},
    {"%733c/r%2bt+%22%2541%5c%c3%a9%f0%9f%94%91==", PLACEHOLDER},
    {"s3c\\/r\\u002Bt \\\"%41\\\\\\u00e9\\ud83d\\udd11\\u003d=", PLACEHOLDER},
    {"s3c&#x2F;r&#43;t &quot;%41\\&#233;&#x1f511;&#061;=", PLACEHOLDER},
    {"dTpzM2Mvcit0ICIlNDFcw6nwn5SRPT0=", "dTphaXJsb2NrLXBsYWNlaG9sZGVyLUtFWQ=="},
};

static const SecretMatcher no_secrets;

static void load_secrets(SecretMatcher *matcher) {
    _cleanup_(credentials_free) Credentials credentials = {};
    json_auto_t *secrets =
        json_pack("[{ss, s[s], ss}]", "name", "KEY", "to", "a.test=basic:u", "value", VALUE);
    assert_ok(credentials_load(&credentials, secrets, NULL));
    credentials_add_to_matcher(&credentials, &(Host){"b.test"}, matcher);
    assert_int_equal(matcher->count, 0);
    credentials_add_to_matcher(&credentials, &(Host){"a.test"}, matcher);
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
    bool pauses; /* after each piece, for longer than any deadline */
} Pieces;

static int read_pieces(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Pieces *pieces = (Pieces *)source;
    if (pieces->pauses && deadline != NEVER)
        return -ETIMEDOUT;
    *ret = str_head(pieces->rest, pieces->first ?: pieces->size);
    pieces->rest = str_skip(pieces->rest, ret->len);
    pieces->first = 0;
    return ret->len > 0;
}

static int redact(const SecretMatcher *matcher, const char *coding, Pieces pieces, Buf *out) {
    _cleanup_(response_filter_free) ResponseFilter filter = {.redactor.matcher = matcher};
    _head_ HttpHead response = {.status = 200, .framing = HTTP_CHUNKED};
    http_add_field(&response, STR("Content-Encoding"), str_from(coding));
    pieces.source.read = read_pieces;
    assert_ok(response_filter_start(&filter, &response, &pieces.source, NULL));
    return http_source_read_all(&filter.content, out, SIZE_MAX, NEVER, NULL);
}

/* With a false start in front, and `padding` bytes before that. */
static void compose(Buf *out, size_t padding, const char *middle) {
    buf_printf(out, "%*s%s%s.", (int)padding, "", padding % 2 ? "s3c/" : "", middle);
}

TEST(a_secret_is_redacted_at_every_offset_and_chunk_boundary_in_each_coding) {
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    load_secrets(&matcher);
    FOR_EACH_CASE(40) {
        FOR_EACH(form, forms) {
            FOR_EACH(coding, codings) {
                _buf_ Buf text = {}, expected = {}, coded = {};
                /* The later ones lie across the edge of a decoder's output. */
                size_t padding = seed_ <= 20 ? seed_ - 1 : 32768 - 3 * (seed_ - 20);
                compose(&text, padding, form->filter);
                compose(&expected, padding, form->placeholder);
                encode(*coding, buf_str(&text), &coded);
                for (size_t cut = buf_len(&coded) - MIN(buf_len(&coded), padding < 100 ? 200 : 3);
                     cut <= buf_len(&coded); cut++) {
                    _buf_ Buf out = {};
                    assert_int_equal(redact(&matcher, *coding,
                                            (Pieces){{}, buf_str(&coded), cut, cut ? SIZE_MAX : 1}, &out),
                                     1);
                    assert_string_equal(buf_cstr(&out), buf_cstr(&expected));
                }
            }
        }
    }
}

TEST(content_that_is_cut_or_damaged_releases_no_start_of_a_secret) {
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    load_secrets(&matcher);
    FOR_EACH_CASE(2000) {
        _buf_ Buf coded = {}, out = {};
        const char *coding = codings[1 + any_below(COUNT(codings) - 1)];
        encode(coding, STR("before " VALUE " after"), &coded);
        Str cut = str_head(buf_str(&coded), 1 + any_below(buf_len(&coded) - 1));
        assert_fails(redact(&matcher, coding, (Pieces){{}, cut, 0, 1 + any_below(9)}, &out), -EBADMSG);
        assert_null(strstr(buf_cstr(&out), "s3"));
    }
}

TEST(other_text_passes_unchanged_and_no_whole_line_waits) {
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    load_secrets(&matcher);
    FOR_EACH_CASE(2000) {
        _cleanup_(redactor_free) Redactor redactor = {.matcher = &matcher};
        _buf_ Buf text = {}, out = {};
        for (size_t count = any_below(8); count > 0; count--) {
            size_t before = buf_len(&text);
            any_text(&text, 0, 9, any_below(2) ? "s3c/%\\u07dT" : NULL);
            redact_piece(&redactor, str_skip(buf_str(&text), before), &out);
        }
        buf_append(&text, STR("\n"));
        redact_piece(&redactor, STR("\n"), &out);
        assert_true(str_equal(buf_str(&out), buf_str(&text)));
    }
}

static void put_frame(Buf *out, unsigned first_byte, Str payload) {
    buf_put_uint(out, first_byte << 8 | payload.len, 2);
    buf_append(out, payload);
}

/* Writes down all that a guest can tell: each piece, and how much the server had yet to send by then. */
static void observe(Redactor redactor, HttpHead head, Pieces pieces, Buf *seen) {
    _cleanup_(response_filter_free) ResponseFilter filter = {.redactor = redactor};
    _head_ HttpHead response = http_head_borrow(&head);
    assert_ok(response_filter_start(&filter, &response, &pieces.source, NULL));
    http_write_head(seen, &response);
    int r;
    for (Str piece; (r = filter.content.read(&filter.content, &piece, NEVER, NULL)) > 0;) {
        buf_put_uint(seen, pieces.rest.len, 8);
        buf_put_blob(seen, piece);
    }
    assert_int_equal(r, 0);
}

static void observe_frames(Redactor fresh, Str text, size_t size, Buf *seen) {
    _cleanup_(redactor_free) Redactor redactor = fresh;
    _cleanup_(websocket_filter_free) WebSocketFilter frames = {.redactor = &redactor};
    _buf_ Buf in = {};
    for (unsigned opcode = 1; text.len > 0; text = str_skip(text, size), opcode = 0) {
        put_frame(&in, opcode | (text.len <= size ? 0x80 : 0), str_head(text, size));
        assert_ok(websocket_filter_pass(&frames, &in, seen, NULL));
    }
}

/* Adds a secret of any length and alphabet, and to `text`, guesses that are right but for its last byte. */
static void add_secret_and_guesses(SecretMatcher *matcher, Buf *text, bool has_lines) {
    static const char *const alphabets[] = {"ab", "abc123", "a b\"%\\&", "{}[],:"};
    _buf_ Buf secret = {};
    buf_append(&secret, STR("s"));
    any_text(&secret, 1, any_below(10) ? 40 : 4000, ANY_OF(alphabets));
    for (size_t count = any_below(6); count > 0; count--) {
        any_text(text, 0, 30, has_lines ? "xy \n" : "xy ");
        buf_append(text, str_head(buf_str(&secret), 1 + any_below(buf_len(&secret))));
    }
    buf_append(&secret, STR("~"));
    matcher_add(matcher, buf_str(&secret), STR("!"));
}

TEST(the_pieces_are_the_same_for_any_two_secrets_that_do_not_occur) {
    FOR_EACH_CASE(1500) {
        SecretMatcher matcher[2] = {};
        Buf seen[2] = {};
        _buf_ Buf text = {}, messages = {}, coded = {};
        _head_ HttpHead head = {.status = 200, .framing = any_below(3) ? HTTP_CHUNKED : HTTP_SIZED};
        bool is_long = seed_ % 100 == 0, is_grpc = any_below(4) == 0;
        FOR_EACH(set, matcher) {
            add_secret_and_guesses(set, &text, !is_long);
            any_text(&text, is_long ? REDACT_MAX_HELD : 1, is_long ? 2 * REDACT_MAX_HELD : 9, "xy ");
        }
        size_t size = is_long ? 1000 + any_below(30000) : 1 + any_below(60);
        for (Str rest = buf_str(&text); is_grpc && rest.len > 0; rest = str_skip(rest, 3 * size)) {
            buf_put_uint(&messages, 0, 1);
            buf_put_blob(&messages, str_head(rest, 3 * size));
        }
        const char *coding = is_long || any_below(2) ? "identity" : ANY_OF(codings);
        encode(coding, buf_str(is_grpc ? &messages : &text), &coded);
        head.length = buf_len(&coded);
        http_add_field(&head, STR("Content-Encoding"), str_from(coding));
        http_add_field(&head, STR("Content-Type"), is_grpc ? STR("application/grpc") : STR("text/plain"));

        Pieces pieces = {{read_pieces}, buf_str(&coded), 0, size, .pauses = any_below(2)};
        for (size_t i = 0; i < 2; i++) {
            Redactor redactor = any_below(2) ? (Redactor){&matcher[i]} : (Redactor){&no_secrets, &matcher[i]};
            observe(redactor, head, pieces, &seen[i]);
            observe_frames(redactor, buf_str(&text), MIN(size, 125), &seen[i]);
            matcher_free(&matcher[i]);
        }
        assert_true(str_equal(buf_str(&seen[0]), buf_str(&seen[1])));
        FOR_EACH(each, seen)
            buf_free(each);
    }
}

TEST(the_pieces_do_not_tell_how_well_the_content_was_compressed) {
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    _buf_ Buf text = {};
    load_secrets(&matcher);
    FOR_EACH_CASE(20) {
        _cleanup_(response_filter_free) ResponseFilter filter = {.redactor.matcher = &matcher};
        _head_ HttpHead response = {.status = 200, .framing = HTTP_CHUNKED};
        _buf_ Buf coded = {};
        Str piece;
        buf_clear(&text);
        any_text(&text, 40000, 40000, "abc\n");
        encode("br", buf_str(&text), &coded);
        http_add_field(&response, STR("Content-Encoding"), STR("br"));
        Pieces pieces = {{read_pieces}, buf_str(&coded), 0, 100 + any_below(2000)};
        assert_ok(response_filter_start(&filter, &response, &pieces.source, NULL));
        assert_int_equal(filter.content.read(&filter.content, &piece, NEVER, NULL), 1);
        assert_int_equal(piece.len, 32 * KIB);
    }
}

TEST(each_event_arrives_whole_before_the_next_is_sent) {
    static const struct {
        const char *type;
        Str event;
    } streams[] = {
        {"text/event-stream", STR("data: s3c\n\n")},
        {"application/x-ndjson", STR("{\"a\": \"s3c\"}\n")},
        {"application/grpc+proto", STR("\0\0\0\0\3s3c")},
        {"application/grpc-web+proto", STR("\0\0\0\0\3s3c")},
        {"application/grpc-web-text", STR("AAAAAANzM2M=")},
        {"application/connect+json", STR("\0\0\0\0\3s3c")},
        {"application/vnd.amazon.eventstream", STR("\0\0\0\23\0\0\0\0crc.s3ccrc.")},
        {"application/vnd.kubernetes.protobuf;stream=watch", STR("\0\0\0\3s3c")},
    };
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    load_secrets(&matcher);
    FOR_EACH(stream, streams) {
        for (size_t size = 1; size <= stream->event.len; size++) {
            _cleanup_(response_filter_free) ResponseFilter filter = {.redactor.matcher = &matcher};
            _head_ HttpHead response = {.status = 200, .framing = HTTP_CHUNKED};
            Pieces pieces = {{read_pieces}, .size = size, .pauses = true};
            http_add_field(&response, STR("Content-Type"), str_from(stream->type));
            assert_ok(response_filter_start(&filter, &response, &pieces.source, NULL));
            for (int round = 0; round < 3; round++) {
                _buf_ Buf out = {};
                pieces.rest = stream->event;
                assert_int_equal(
                    http_source_read_all(&filter.content, &out, stream->event.len - 1, NEVER, NULL), 0);
                assert_true(str_equal(buf_str(&out), stream->event) && !filter.has_ended);
            }
        }
    }
}

TEST(content_that_only_claims_to_be_messages_cannot_split_a_secret) {
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    _cleanup_(response_filter_free) ResponseFilter filter = {.redactor.matcher = &matcher};
    _head_ HttpHead response = {.status = 200, .framing = HTTP_CHUNKED};
    _buf_ Buf out = {};
    matcher_add(&matcher, STR("password-1234"), STR("P"));
    Pieces pieces = {{read_pieces}, STR("\0\0\0\0\4password-1234"), 0, 9};
    http_add_field(&response, STR("Content-Type"), STR("application/grpc"));
    assert_ok(response_filter_start(&filter, &response, &pieces.source, NULL));
    http_source_read_all(&filter.content, &out, SIZE_MAX, NEVER, NULL);
    assert_null(memmem(buf_str(&out).ptr, buf_len(&out), "pass", 4));
}

static void redact_in_pieces(const SecretMatcher *matcher, const SecretMatcher *untrusted, Str text,
                             size_t size, Buf *out) {
    _cleanup_(redactor_free) Redactor redactor = {matcher, untrusted};
    for (; text.len > 0; text = str_skip(text, size))
        redact_piece(&redactor, str_head(text, size), out);
    redact_end(&redactor, out);
}

TEST(a_planted_cookie_neither_uncovers_a_secret_nor_tests_a_guess_at_one) {
    _cleanup_(matcher_free) SecretMatcher matcher = {}, untrusted = {};
    matcher_add(&matcher, STR("password-1234"), STR("P"));
    matcher_add(&untrusted, STR("session-56789"), STR("S"));
    static const Str planted[] = {STR("the key"), STR("the key is pa"), STR("password-1234 and"),
                                  STR("34 and the id"), STR("the id is se")};
    FOR_EACH(guess, planted)
        matcher_add(&untrusted, *guess, STR("G"));
    for (size_t size = 1; size < 60; size++) {
        _buf_ Buf out = {};
        redact_in_pieces(&matcher, &untrusted, STR("the key is password-1234 and the id is session-56789."),
                         size, &out);
        assert_string_equal(buf_cstr(&out), "G is P and the id is airlock-cookie");
    }
}

TEST(no_planted_cookie_that_runs_into_a_kept_one_changes_the_page) {
    static const char *const sides[][2] = {
        {"the id is ", ". Bye"}, {"<a href=\"/in/", "/out\">"},   {"{\"sid\":\"", "\",\"a\":1}"},
        {"a=1; sid=", "; b=2"},  {"to=%2F%3Fsid%3D", "%26b%3D2"}, {"\"line\\n", "\\\"\""},
    };
    FOR_EACH_CASE(5000) {
        _cleanup_(matcher_free) SecretMatcher alone = {}, both = {};
        _buf_ Buf value = {}, page = {}, expected = {}, out = {};
        const char *const *side = ANY_OF(sides);
        any_text(&value, 20, 40, "ABCDEFGHJK456789-._/+");
        buf_printf(&page, "%s%s%s", side[0], buf_cstr(&value), side[1]);

        /* A right guess at either end of the value, or at its middle, along with any of the text beside it.
         */
        size_t first = strlen(side[0]), last = first + buf_len(&value), guessed = 12 + any_below(7);
        size_t start = any_below(2) ? any_below(first + 2) : last - guessed;
        size_t end = start < first + 2 ? first + guessed : last - 1 + any_below(strlen(side[1]) + 2);
        Str guess = str_skip(str_head(buf_str(&page), end), start);

        bool is_older = any_below(2);
        matcher_add(&alone, buf_str(&value), STR("S"));
        matcher_add(&both, is_older ? guess : buf_str(&value), is_older ? STR("G") : STR("S"));
        matcher_add(&both, is_older ? buf_str(&value) : guess, is_older ? STR("S") : STR("G"));
        redact_in_pieces(&no_secrets, &alone, buf_str(&page), SIZE_MAX, &expected);
        redact_in_pieces(&no_secrets, &both, buf_str(&page), 1 + any_below(80), &out);
        assert_string_equal(buf_cstr(&out), buf_cstr(&expected));
        assert_null(strpbrk(buf_cstr(&out), "ACEGHJK45789"));
    }
}

static void open_cookies(Cookies *cookies, int file) {
    _buf_ Buf key = {};
    base64_encode(&key, (Str){(char[AEAD_KEY_SIZE]){1}, AEAD_KEY_SIZE});
    cookies->file = file;
    assert_ok(cookies_load(cookies, buf_cstr(&key), &(Credentials){}, NULL));
}

/* Returns what cookies_keep() does. */
static int keep_cookie(Cookies *cookies, const char *name, const char *value, Error *err) {
    _head_ HttpHead response = {};
    _free_ char *field = xasprintf("%s=%s; HttpOnly", name, value);
    http_add_field(&response, STR("Set-Cookie"), str_from(field));
    return cookies_capture(cookies,
                           &(JarRequest){&(Host){"a.test"}, 443, &(HttpHead){.target = STR("/")}, "keeper"},
                           &response, err);
}

static bool hides(const Cookies *cookies, Str value) {
    _buf_ Buf out = {};
    redact_in_pieces(&no_secrets, cookies_matcher(cookies, &(Host){"www.a.test"}), value, SIZE_MAX, &out);
    return str_equal(str_head(buf_str(&out), strlen(COOKIE_PLACEHOLDER)), STR(COOKIE_PLACEHOLDER));
}

TEST(a_cookie_of_several_words_is_hidden_wherever_it_stands) {
    static const char *const pages[][3] = {
        {"sid=s%3A0123456789.abcdefgh%3D;", "sid=", ";"},
        {"\"s:0123456789.abcdefgh=\"", "\"", "\""},
        {"/in/s:0123456789.abcdefgh=", "/in/s:", "="},
    };
    _close_ int file = memfd_create("cookies", MFD_CLOEXEC);
    _cleanup_(cookies_free) Cookies cookies = {};
    open_cookies(&cookies, file);
    assert_ok(keep_cookie(&cookies, "sid", "s%3A0123456789.abcdefgh%3D", NULL));
    FOR_EACH(page, pages) {
        _buf_ Buf out = {};
        _free_ char *expected =
            xasprintf("%s%s%s", (*page)[1], cookies.jar.slots[0]->placeholder, (*page)[2]);
        redact_in_pieces(&no_secrets, cookies_matcher(&cookies, &(Host){"a.test"}), str_from((*page)[0]),
                         SIZE_MAX, &out);
        assert_string_equal(buf_cstr(&out), expected);
    }
}

TEST(a_cookie_stays_hidden_after_it_has_left_the_jar_and_after_a_restart) {
    _close_ int file = memfd_create("cookies", MFD_CLOEXEC);
    for (int life = 0, total = 0; life < 3; life++) {
        _cleanup_(cookies_free) Cookies cookies = {};
        char value[32];
        open_cookies(&cookies, file);
        for (int i = 0; i < JAR_SIZE + 9; i++) {
            snprintf(value, sizeof(value), "session-%08d", total++);
            assert_ok(keep_cookie(&cookies, value + strlen("session-"), value, NULL));
        }
        for (int i = 0; i <= total; i++) {
            snprintf(value, sizeof(value), "session-%08d", i);
            assert_int_equal(hides(&cookies, str_from(value)), i < total);
        }
        assert_null(cookies_matcher(&cookies, &(Host){"b.test"}));
    }
}

TEST(past_the_limit_on_evicted_cookies_a_site_is_refused_and_nothing_is_forgotten) {
    _close_ int file = memfd_create("cookies", MFD_CLOEXEC);
    _cleanup_(cookies_free) Cookies cookies = {};
    Error err = {};
    open_cookies(&cookies, file);
    cookies.evicted_size = COOKIES_MAX_EVICTED - 1;
    for (int i = 0; i < JAR_SIZE; i++) {
        _free_ char *value = xasprintf("session-%08d", i);
        assert_ok(keep_cookie(&cookies, "sid", value, NULL));
    }
    assert_fails(keep_cookie(&cookies, "sid", "session-99999999", &err), -EACCES);
    assert_mentions(err, "32 MiB");
    assert_fails(cookies_check_room(&cookies, NULL), -EACCES);
    assert_true(hides(&cookies, STR("session-00000000")) && hides(&cookies, STR("session-99999999")));
}

TEST(a_long_line_is_redacted_in_bounded_memory_as_it_would_be_whole) {
    FOR_EACH_CASE(12) {
        _cleanup_(matcher_free) SecretMatcher matcher = {}, untrusted = {};
        _cleanup_(redactor_free) Redactor redactor = {&matcher, &untrusted};
        _buf_ Buf longest = {}, text = {}, expected = {}, out = {};
        any_text(&longest, SECRET_MAX_VALUE, SECRET_MAX_VALUE, "ABCDEFGH");
        matcher_add(&matcher, buf_str(&longest), STR("L"));
        matcher_add(&matcher, STR("password-1234"), STR("P"));
        matcher_add(&untrusted, STR("session-56789"), STR("S"));
        while (buf_len(&text) < (size_t)3 * REDACT_MAX_HELD) {
            bool is_longest = any_below(2000) == 0;
            size_t spaces = any_below(40);
            buf_printf(&text, "%*s password-1234 in/session-56789/out ", (int)spaces, "");
            buf_printf(&expected, "%*s P airlock-cookie %s", (int)spaces, "", is_longest ? "L" : "");
            for (size_t i = 0; is_longest && i < SECRET_MAX_VALUE; i++)
                buf_printf(&text, "\\u%04x", buf_str(&longest).ptr[i]);
        }
        for (Str rest = buf_str(&text), piece; (piece = str_head(rest, 1 + any_below(20000))).len;
             rest = str_skip(rest, piece.len)) {
            redact_piece(&redactor, piece, &out);
            assert_in_range(buf_len(&redactor.held), 0, REDACT_MAX_HELD);
        }
        redact_end(&redactor, &out);
        assert_true(str_equal(buf_str(&out), buf_str(&expected)));
    }
}

static void escape_anyhow(Str secret, Buf *out) {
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

TEST(the_search_skips_no_escaped_form_of_any_secret) {
    FOR_EACH_CASE(5000) {
        _cleanup_(matcher_free) SecretMatcher matcher = {};
        _buf_ Buf secret = {}, text = {}, expected = {}, out = {};
        for (size_t count = 1 + any_below(3); count > 0; count--) {
            buf_clear(&secret);
            buf_printf(&secret, "%zu", count);
            any_text(&secret, 0, 80, "abcXYZ/-_ <\"");
            buf_append(&secret, STR("="));
            matcher_add(&matcher, buf_str(&secret), STR("!"));
        }
        any_text(&text, 0, 200, "qrs~.\n");
        buf_printf(&expected, "%s!", buf_cstr(&text));
        escape_anyhow(buf_str(&secret), &text);
        size_t end = buf_len(&text);
        any_text(&text, 0, 100, "qrs~.\n");
        buf_append(&expected, str_skip(buf_str(&text), end));
        redact_in_pieces(&matcher, NULL, buf_str(&text), 1 + any_below(500), &out);
        assert_string_equal(buf_cstr(&out), buf_cstr(&expected));
    }
}

static void note_end(void *ends, const SecretPattern *pattern, size_t start, size_t end) {
    ((size_t *)ends)[start] = end;
}

TEST(a_secret_of_any_length_is_found_anywhere_among_random_bytes) {
    FOR_EACH_CASE(20000) {
        _cleanup_(matcher_free) SecretMatcher matcher = {};
        _buf_ Buf secret = {};
        char text[512];
        size_t ends[sizeof(text)] = {};
        any_text(&secret, 8, 100, "abcXYZ019");
        matcher_add(&matcher, buf_str(&secret), STR("!"));
        FOR_EACH(byte, text)
            *byte = (char)any_below(256);
        size_t at = any_below(sizeof(text) - buf_len(&secret) + 1);
        memcpy(text + at, buf_str(&secret).ptr, buf_len(&secret));
        matcher_search(&matcher, (Str){text, sizeof(text)}, any_below(at + 1), sizeof(text), note_end, ends);
        assert_int_equal(ends[at], at + buf_len(&secret));
    }
}

static void any_escapes(Buf *out, size_t most) {
    static const char *const pieces[] = {"%",    "%2",    "%25",   "%5C",  "41",
                                         "5",    "\\",    "\\u00", "u",    "u0075",
                                         "0041", "&",     "&amp;", "amp;", "&#",
                                         "x",    "37;",   ";",     "+",    " ",
                                         "\"",   "ud83d", "udd11", "é",    "\xf0\x9f\x94\x91"};
    for (size_t count = any_below(most + 1); count > 0; count--)
        buf_append(out, str_from(ANY_OF(pieces)));
}

TEST(the_search_agrees_with_a_comparison_at_every_byte_among_broken_and_nested_escapes) {
    FOR_EACH_CASE(30000) {
        _cleanup_(matcher_free) SecretMatcher matcher = {};
        _buf_ Buf secret = {}, text = {};
        size_t ends[1024] = {};
        any_escapes(&secret, 6);
        matcher_add(&matcher, buf_str(&secret), STR("!"));
        if (matcher.count == 0)
            continue;
        any_escapes(&text, 3);
        bool is_json = any_below(2);
        for (Str rest = buf_str(&secret); rest.len > 0;) {
            uint32_t point;
            Str character = str_head(rest, utf8_decode(rest, &point));
            if (is_json && point > 0xffff)
                buf_append(&text, STR("\\ud83d\\udd11"));
            else if (is_json && (point == '\\' || point == '"'))
                buf_printf(&text, "\\%c", (char)point);
            else if (point > 0x7f)
                buf_printf(&text, any_below(2) ? "&#%u;" : "&#X%x;", point);
            else
                escape_anyhow(character, &text);
            rest = str_skip(rest, character.len);
        }
        any_escapes(&text, 3);

        matcher_search(&matcher, buf_str(&text), 0, buf_len(&text), note_end, ends);
        for (size_t at = 0; at < buf_len(&text); at++) {
            size_t length = escaped_match(str_skip(buf_str(&text), at), matcher.patterns[0].secret);
            assert_int_equal(ends[at], length ? at + length : 0);
        }
    }
}

/* The secrets are taken away, so any comparison with one would crash. */
TEST(a_guess_that_is_nearly_right_is_never_compared_with_the_secret) {
    FOR_EACH_CASE(300) {
        _cleanup_(matcher_free) SecretMatcher matcher = {};
        _buf_ Buf secret = {}, text = {}, out = {};
        any_text(&secret, 12, 100, "abcXYZ019-_/=");
        matcher_add(&matcher, buf_str(&secret), STR("!"));
        free(TAKE(matcher.patterns[0].secret));
        for (size_t wrong = 0; wrong < buf_len(&secret); wrong++) {
            escape_anyhow(str_head(buf_str(&secret), wrong), &text);
            buf_append(&text, STR("~"));
            escape_anyhow(str_skip(buf_str(&secret), wrong + 1), &text);
            buf_append(&text, STR("~"));
        }
        redact_in_pieces(&matcher, &matcher, buf_str(&text), SIZE_MAX, &out);
        assert_true(str_equal(buf_str(&out), buf_str(&text)));
    }
}

TEST(a_secret_is_redacted_across_websocket_frames) {
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    load_secrets(&matcher);
    FOR_EACH_CASE(1000) {
        _cleanup_(redactor_free) Redactor redactor = {.matcher = &matcher};
        _cleanup_(websocket_filter_free) WebSocketFilter frames = {.redactor = &redactor};
        _buf_ Buf wire = {}, in = {}, out = {}, message = {};
        Str text = STR("<" VALUE "> s3c"), start = str_head(text, any_below(text.len));
        put_frame(&wire, 0x01, start);
        put_frame(&wire, 0x89, STR(VALUE));
        put_frame(&wire, 0x80, str_skip(text, start.len));
        for (Str rest = buf_str(&wire), piece; (piece = str_head(rest, 1 + any_below(20))).len;
             rest = str_skip(rest, piece.len)) {
            buf_append(&in, piece);
            assert_ok(websocket_filter_pass(&frames, &in, &out, NULL));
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
        assert_fails(websocket_filter_pass(&frames, &in, &out, NULL), -EBADMSG);
    }
}
