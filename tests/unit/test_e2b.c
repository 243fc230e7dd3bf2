#include "test.h"

#include "api/e2b/envd/connect.h"
#include "api/e2b/network.h"
#include "http/multipart.h"
#include "policy/verdict.h"

/* Moves a few bytes, as a network would. */
static bool deliver(Str *rest, Buf *pending) {
    Str piece = str_head(*rest, 1 + any_below(any_below(2) ? 4 : 200));
    buf_append(pending, piece);
    *rest = str_skip(*rest, piece.len);
    return piece.len > 0;
}

TEST(envelopes_come_back_however_they_are_cut) {
    FOR_EACH_CASE(300) {
        _buf_ Buf wire = {}, pending = {}, sent = {}, received = {};
        for (size_t count = any_below(5); count > 0; count--) {
            _buf_ Buf text = {};
            any_text(&text, 0, 300, "ab\"\n");
            json_auto_t *message = json_pack("{ss}", "text", buf_cstr(&text));
            envelope_write(&wire, 0, message);
            json_append(&sent, message);
        }
        for (Str rest = buf_str(&wire), message; deliver(&rest, &pending);) {
            for (int used; (used = envelope_parse(buf_str(&pending), &message, NULL)) > 0;) {
                buf_append(&received, message);
                buf_consume(&pending, (size_t)used);
            }
        }
        assert_true(str_equal(buf_str(&received), buf_str(&sent)));
        assert_int_equal(buf_len(&pending), 0);
    }
}

TEST(an_envelope_that_is_compressed_or_huge_is_refused_at_its_head) {
    assert_fails(envelope_parse(STR("\1\0\0\0\2"), &(Str){}, NULL), -EBADMSG);
    assert_fails(envelope_parse(STR("\0\0\x40\0\1"), &(Str){}, NULL), -E2BIG);
}

/* Writes each part as <NAME,FILENAME>CONTENT. Returns 1 if the body was whole. */
static int take_apart(Str body, Buf *out) {
    _multipart_ Multipart parser = {};
    _buf_ Buf pending = {};
    assert_int_equal(multipart_start(&parser, STR("Multipart/Form-Data; a=\"b;c\"; boundary=--x"), NULL), 1);
    while (deliver(&body, &pending)) {
        for (int used = 1; used > 0; buf_consume(&pending, (size_t)used)) {
            Str data;
            MultipartState former = parser.state;
            used = TRY(multipart_decode(&parser, buf_str(&pending), &data, NULL));
            if (parser.state == MULTIPART_CONTENT && former != MULTIPART_CONTENT)
                buf_printf(out, "<%s,%s>", buf_cstr(&parser.name), buf_cstr(&parser.filename));
            buf_append(out, data);
        }
    }
    return parser.state == MULTIPART_DONE;
}

static void any_form(Buf *body, Buf *meaning) {
    static const char *const heads[][2] = {
        {"", "<,>"},
        {"Content-Disposition: form-data; name=file\r\n", "<file,>"},
        {"A: b\r\ncontent-disposition: form-data; filename=\"a; name=b\"; NAME=\"c\"\r\n", "<c,a; name=b>"},
        {"Content-Disposition: form-data; name=\"file\"; filename=\"/%22é\\\"\\\\\\n%41\"\r\n",
         "<file,/\"é\"\\\\n%41>"},
    };
    static const char *const contents[] = {"\r\n",      "\r",   "\n----x", "\r\n---x",
                                           "\r\n----y", "text", "\r\n\r\n"};
    buf_append(body, any_below(2) ? STR("") : STR("a preamble\r\n"));
    for (size_t parts = 1 + any_below(4); parts > 0; parts--) {
        const char *const *head = ANY_OF(heads);
        buf_printf(body, "----x%s\r\n%s\r\n", any_below(2) ? "" : " \t", head[0]);
        buf_append(meaning, str_from(head[1]));
        for (size_t pieces = any_below(8); pieces > 0; pieces--) {
            const char *piece = ANY_OF(contents);
            buf_printf(body, "%s.", piece);
            buf_printf(meaning, "%s.", piece);
        }
        buf_append(body, STR("\r\n"));
    }
    buf_append(body, STR("----x--"));
}

TEST(a_form_comes_back_however_it_is_cut_and_a_part_of_one_is_never_whole) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf body = {}, meaning = {}, found = {};
        any_form(&body, &meaning);
        assert_int_equal(take_apart(buf_str(&body), &found), 1);
        assert_true(str_equal(buf_str(&found), buf_str(&meaning)));
        assert_int_equal(take_apart(str_head(buf_str(&body), any_below(buf_len(&body))), &found), 0);
    }
}

TEST(a_damaged_form_has_one_reading) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf body = {}, meaning = {}, first = {}, second = {};
        any_form(&body, &meaning);
        mutate(&body);
        int outcome = take_apart(buf_str(&body), &first);
        assert_int_equal(take_apart(buf_str(&body), &second), outcome);
        assert_true(str_equal(buf_str(&first), buf_str(&second)));
    }
}

/* Adds ranges within 203.0.113.0/24, and says whether one of them holds the address that ends in `last`. */
static bool any_ranges(json_t *list, size_t last) {
    bool holds = false;
    for (size_t count = any_below(4); count > 0; count--) {
        size_t free_bits = any_below(9), first = any_below(256) >> free_bits << free_bits;
        json_array_append_new(list, json_sprintf("203.0.113.%zu/%zu", first, 32 - free_bits));
        holds |= last >> free_bits == first >> free_bits;
    }
    return holds;
}

TEST(network_settings_mean_what_they_mean_to_e2b) {
    FOR_EACH_CASE(500) {
        json_auto_t *network = json_pack("{s[], s[]}", "allowOut", "denyOut"), *document = NULL;
        _policy_ Policy policy = {};
        _buf_ Buf address = {};
        Host host;
        size_t last = any_below(256);
        bool has_internet = any_below(4), is_allowed = any_ranges(json_object_get(network, "allowOut"), last),
             is_denied = any_ranges(json_object_get(network, "denyOut"), last);
        buf_printf(&address, "203.0.113.%zu", last);
        assert_ok(host_parse(buf_str(&address), &host, NULL));
        assert_ok(network_to_policy(network, has_internet, NULL, &document, NULL));
        assert_ok(policy_from_json(document, NULL, &policy, NULL));
        assert_int_equal(policy_judge_connection(&policy, &host, any_below(2) ? 22 : 443).action ==
                             ACTION_ALLOW,
                         is_allowed || (has_internet && !is_denied));
    }
}

TEST(the_work_that_ranges_cause_is_bounded) {
    json_auto_t *network = json_pack("{s[], s[]}", "allowOut", "denyOut"), *document = NULL;
    for (unsigned i = 0; i < 512; i++) {
        json_array_append_new(json_object_get(network, "allowOut"),
                              json_sprintf("203.0.%u.%u", 112 + i / 256, i % 256));
        json_array_append_new(json_object_get(network, "denyOut"), json_string("203.0.112.0/23"));
    }
    assert_ok(network_to_policy(network, true, NULL, &document, NULL));
    assert_null(json_object_get(document, "deny"));
    json_decref(TAKE(document));

    /* Each of these holes takes 23 rules to go round. */
    json_array_append_new(json_object_get(network, "denyOut"), json_string("2001:db8::/32"));
    json_array_clear(json_object_get(network, "allowOut"));
    for (unsigned i = 0; i < 512; i++)
        json_array_append_new(json_object_get(network, "allowOut"), json_sprintf("2001:db8::%x:0", i << 7));
    assert_fails(network_to_policy(network, true, NULL, &document, NULL), -E2BIG);
}
