#include "test.h"

#include "config/policy_file.h"
#include "gateway/sniff.h"
#include "gateway/tls/client_hello.h"
#include "policy/verdict.h"

static bool is_request_in_any_pieces(Str bytes) {
    RequestLine line = {};
    bool is_request = false;
    for (Str piece; (piece = str_head(bytes, 1 + any_below(9))).len; bytes = str_skip(bytes, piece.len))
        is_request = sniff_request(&line, piece);
    return is_request;
}

TEST(a_request_line_is_recognised_however_it_is_padded_or_split) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf line = {};
        any_text(&line, 0, 5, "\r\n \t");
        any_text(&line, 1, 8, "GETget-_1!");
        any_text(&line, 1, 3, " \t\v");
        any_text(&line, 1, 300, "/a*HTP%:");
        any_text(&line, 1, 3, " \t\r");
        buf_append(&line, any_below(2) ? STR("HTTP/1.1\r\n") : STR("http/2.0\n"));
        assert_true(is_request_in_any_pieces(buf_str(&line)));
    }
    assert_true(sniff_request(&(RequestLine){}, STR("GET  /old\r\n")));
}

TEST(other_protocols_are_not_taken_for_requests_or_for_tls) {
    static const Str openings[] = {
        STR("\0\0\0\x08\x04\xd2\x16\x2f"),    STR("*1\r\n$4\r\nPING\r\n"),
        STR("get key\r\nGET / HTTP/1.1\r\n"), STR("SSH-2.0-OpenSSH_9.2 x\r\n"),
        STR("OPTIONS * RTSP/1.0\r\n"),        STR("<13>web: GET / HTTP/1.1\n"),
        STR("\x80\x01\x00\x01\0\0"),          STR("\x16\x03\x00\x01\x85\xa6"),
    };
    FOR_EACH(opening, openings)
        assert_false(sniff_request(&(RequestLine){}, *opening) || hello_may_begin(*opening));
}

TEST(whatever_a_server_might_take_for_tls_counts_as_that) {
    static const Str openings[] = {STR("\x16\x03\x01\x02\x00\x01"), STR("\x15\x03\x03\x01\x00\x01"),
                                   STR("\x80\x2e\x01\x03\x03")};
    FOR_EACH(opening, openings)
        for (size_t length = 1; length <= opening->len; length++)
            assert_true(hello_may_begin(str_head(*opening, length)));
}

TEST(a_web_servers_answer_is_told_from_others_and_never_too_soon) {
    static const Str web[] = {STR("HTTP/1.1 400"), STR("<!DOCTYPE HTML>"), STR("\0\0\x12\x04\0\0\0\0\0")};
    static const Str others[] = {STR("-ERR unknown"), STR("SSH-2.0-"), STR("J\0\0\0\x0a"), STR("<?xml"),
                                 STR("\x15\x03\x03\0\x02")};
    FOR_EACH(answer, web) {
        assert_int_equal(sniff_response(*answer), SNIFF_HTTP);
        for (size_t length = 0; length < answer->len; length++)
            assert_int_not_equal(sniff_response(str_head(*answer, length)), SNIFF_OTHER);
    }
    FOR_EACH(answer, others)
        assert_int_equal(sniff_response(*answer), SNIFF_OTHER);
}

#define OPEN "allow: 'a.test:8443'\n"
#define EXEMPT "allow: {host: 'a.test:8443', inspect: false}\n"
#define GUARD "deny: {host: a.test, methods: DELETE}\n"

TEST(a_port_escapes_a_condition_only_if_the_keys_policy_exempts_it_too) {
    static const struct {
        const char *own, *of_key;
        Inspection inspection;
        bool has_condition;
    } cases[] = {
        {OPEN, OPEN, INSPECT_UNSAID, false},        {OPEN GUARD, EXEMPT, INSPECT_UNSAID, true},
        {EXEMPT, OPEN GUARD, INSPECT_UNSAID, true}, {EXEMPT, OPEN, INSPECT_UNSAID, false},
        {EXEMPT GUARD, EXEMPT, INSPECT_NO, false},
    };
    FOR_EACH(item, cases) {
        json_auto_t *own = NULL, *of_key = NULL;
        _policy_ Policy policy = {};
        assert_ok(policy_file_parse(str_from(item->own), NULL, &own, NULL));
        assert_ok(policy_file_parse(str_from(item->of_key), NULL, &of_key, NULL));
        json_auto_t *effective = json_pack("{sO, sO}", "policy", own, "ceiling", of_key);
        assert_ok(policy_load_stored(effective, &policy, NULL));
        Verdict verdict = policy_judge_connection(&policy, &(Host){"a.test"}, 8443);
        assert_int_equal(verdict.inspection, item->inspection);
        assert_int_equal(verdict.condition != NULL, item->has_condition);
    }
}
