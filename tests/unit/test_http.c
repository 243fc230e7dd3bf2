#include "test.h"

#include "gateway/http/normalize.h"
#include "http/body.h"
#include "http/url.h"

#define POST "POST / HTTP/1.1\r\nHost: a.test\r\n"

TEST(a_request_with_two_readings_is_refused) {
    static const char *const requests[] = {
        POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        POST "Content-Length: 1, 1\r\n\r\n",
        POST "Content-Length: +1\r\n\r\n",
        POST "Content-Length: 0x1\r\n\r\n",
        POST "Content-Length:\r\n\r\n",
        POST "Content-Length: 18446744073709551617\r\n\r\n",
        POST "Content-Length : 1\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Transfer-Encoding:\vchunked\r\n\r\n",
        POST "A: b\r\n folded\r\n\r\n",
        POST "A: b\nB: c\r\n\r\n",
        POST "A: b\rB: c\r\n\r\n",
        POST ": nameless\r\n\r\n",
        POST "Host: b.test\r\n\r\n",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a\tb HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a#b HTTP/1.1\r\nHost: a\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\n",
    };
    FOR_EACH(request, requests)
        assert_fails(http_parse_request(str_from(*request), &(HttpHead){}, NULL), -EBADMSG);
}

TEST(a_responses_framing_follows_its_request_and_status) {
    static const struct {
        const char *method, *text;
        HttpFraming framing;
        bool keep_alive;
    } cases[] = {
        {"GET", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", HTTP_SIZED, true},
        {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", HTTP_NO_BODY, true},
        {"GET", "HTTP/1.1 304\r\nTransfer-Encoding: chunked\r\n\r\n", HTTP_NO_BODY, true},
        {"GET", "HTTP/1.1 200 OK\r\n\r\n", HTTP_UNTIL_CLOSE, false},
        {"GET", "HTTP/1.1 204 \r\nConnection: a, Close\r\n\r\n", HTTP_NO_BODY, false},
    };
    FOR_EACH(item, cases) {
        _head_ HttpHead head = {};
        assert_int_equal(http_parse_response(str_from(item->text), str_from(item->method), &head, NULL),
                         strlen(item->text));
        assert_int_equal(head.framing, item->framing);
        assert_int_equal(head.keep_alive, item->keep_alive);
    }
}

static void any_request(Buf *out) {
    static const char *const framings[] = {"", "Content-Length: 12\r\n", "Transfer-Encoding: chunked\r\n"};
    any_text(out, 1, 7, "GETPOS");
    buf_append(out, STR(" /"));
    any_text(out, 0, 30, "ab/%?=.");
    buf_append(out, STR(" HTTP/1.1\r\nHost: a.test\r\n"));
    for (size_t count = any_below(6); count > 0; count--) {
        any_text(out, 1, 10, "Xy-_1");
        buf_append(out, STR(": "));
        any_text(out, 0, 20, "ab:,\"\xe9");
        buf_append(out, STR("\r\n"));
    }
    buf_printf(out, "%s\r\n", ANY_OF(framings));
}

TEST(any_clean_request_is_written_out_as_it_came_and_no_part_of_it_is_one) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf text = {}, written = {};
        _head_ HttpHead head = {};
        any_request(&text);
        assert_int_equal(http_parse_request(str_head(buf_str(&text), any_below(buf_len(&text))), &head, NULL),
                         0);
        assert_int_equal(http_parse_request(buf_str(&text), &head, NULL), buf_len(&text));
        http_write_head(&written, &head);
        assert_string_equal(buf_cstr(&written), buf_cstr(&text));
    }
}

TEST(whatever_request_is_accepted_reads_the_same_once_written_out) {
    FOR_EACH_CASE(5000) {
        _buf_ Buf text = {}, written = {};
        _head_ HttpHead first = {}, second = {};
        any_request(&text);
        mutate(&text);
        if (http_parse_request(buf_str(&text), &first, NULL) <= 0 || first.is_http10)
            continue;
        http_write_head(&written, &first);
        assert_int_equal(http_parse_request(buf_str(&written), &second, NULL), buf_len(&written));
        assert_true(str_equal(first.target, second.target));
        assert_int_equal(first.n_fields, second.n_fields);
        assert_int_equal(first.framing, second.framing);
        assert_int_equal(first.length, second.length);
    }
}

/* Feeds `wire` in pieces of random size. Returns how much of it is left over. */
static int decode_chunked(Str wire, HttpBody *body, Buf *content) {
    *body = http_body_start(&(HttpHead){.framing = HTTP_CHUNKED});
    for (size_t arrived = 0; body->state != BODY_DONE;) {
        Str data;
        int used = TRY(http_body_decode(body, str_head(wire, arrived), &data, NULL));
        if (used == 0 && arrived >= wire.len)
            return -EAGAIN;
        buf_append(content, data);
        wire = str_skip(wire, (size_t)used);
        arrived = used ? arrived - (size_t)used : arrived + 1 + any_below(40);
    }
    return (int)wire.len;
}

TEST(a_chunked_body_is_the_same_however_it_is_cut) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf content = {}, wire = {}, decoded = {};
        _body_ HttpBody body = {};
        any_text(&content, 0, 600, "0\r\n;a");
        for (Str rest = buf_str(&content); rest.len;) {
            size_t size = any_below(300);
            http_body_encode(&wire, HTTP_CHUNKED, str_head(rest, size));
            rest = str_skip(rest, size);
        }
        http_body_encode_end(&wire, HTTP_CHUNKED, STR("Digest:  a\r\n"));
        buf_append(&wire, STR("next"));
        assert_int_equal(decode_chunked(buf_str(&wire), &body, &decoded), 4);
        assert_string_equal(buf_cstr(&decoded), buf_cstr(&content));
        assert_str(buf_str(&body.trailers), "Digest: a\r\n");
    }
}

TEST(unclear_chunks_are_refused) {
    static const char *const bodies[] = {
        "1\na\r\n0\r\n\r\n",
        "1\r\nab\r\n0\r\n\r\n",
        "1\r\na\n0\r\n\r\n",
        "0x1\r\na\r\n",
        " 1\r\na\r\n",
        "-1\r\n",
        "10000000000000001\r\n",
        "1;a\rb\r\na\r\n",
        "\r\n",
        "0\r\nContent-Length: 1\r\n\r\n",
        "0\r\nGET / HTTP/1.1\r\n\r\n",
    };
    FOR_EACH(text, bodies) {
        _buf_ Buf content = {};
        _body_ HttpBody body = {};
        assert_fails(decode_chunked(str_from(*text), &body, &content), -EBADMSG);
    }
}

static int prepare(const char *text, Buf *upstream) {
    _head_ HttpHead request = {};
    assert_ok(http_parse_request(str_from(text), &request, NULL));
    int r = request_normalize(&request, (DialTarget){&(Host){"a.test"}, 8443, true}, NULL);
    http_write_head(upstream, &request);
    return r;
}

TEST(a_request_goes_upstream_with_our_host_and_its_end_to_end_fields) {
    _buf_ Buf upstream = {};
    assert_ok(prepare(
        "GET https://A.test.:8443/p?q HTTP/1.1\r\nKept: 1\r\nHost: A.TEST\r\nConnection: Host, Hop\r\n"
        "hop: 2\r\nUpgrade: h2c\r\nProxy-Authorization: x\r\nkept: 3\r\n\r\n",
        &upstream));
    assert_string_equal(buf_cstr(&upstream),
                        "GET /p?q HTTP/1.1\r\nHost: a.test:8443\r\nKept: 1\r\nkept: 3\r\n\r\n");
}

TEST(a_request_for_anything_but_what_was_dialled_is_refused) {
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test:443\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test@b.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost:\r\n\r\n",
        "GET https://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET https://a.test@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET @b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "connect / HTTP/1.1\r\nHost: a.test\r\n\r\n",
    };
    FOR_EACH(request, requests) {
        _buf_ Buf upstream = {};
        assert_fails(prepare(*request, &upstream), -EACCES);
    }
}

TEST(any_text_survives_a_query) {
    FOR_EACH_CASE(500) {
        _buf_ Buf text = {}, target = {}, found = {};
        any_text(&text, 0, 30, NULL);
        buf_append(&target, STR("/p?xkey=1&key="));
        url_encode(&target, buf_str(&text));
        buf_append(&target, STR("&other=2"));
        assert_true(url_query_get(buf_str(&target), STR("key"), &found));
        assert_true(str_equal(buf_str(&found), buf_str(&text)));
    }
}

/* The slow and plain way to say it. */
static bool is_end_to_end(const HttpHead *head, Str name) {
    return !http_is_hop_by_hop(name) && !http_field_lists(head, STR("Connection"), name);
}

TEST(only_the_fields_that_concern_one_hop_are_removed) {
    static const char *const names[] = {"Connection", "connection", "Keep_Alive", "TE", "A", "a", "B", "X-C"};
    static const char *const lists[] = {"", "a", "close, b", " connection ,x-c", ",,A\t", "te", "x_c"};
    FOR_EACH_CASE(2000) {
        _head_ HttpHead head = {}, expected = {};
        for (size_t count = any_below(20); count > 0; count--)
            http_add_field(&head, str_from(ANY_OF(names)), str_from(ANY_OF(lists)));
        FOR_EACH_OF(field, head.fields, head.n_fields)
            if (is_end_to_end(&head, field->name))
                http_add_field(&expected, field->name, field->value);

        http_remove_hop_by_hop(&head);
        _buf_ Buf found = {}, wanted = {};
        http_write_head(&found, &head);
        http_write_head(&wanted, &expected);
        assert_string_equal(buf_cstr(&found), buf_cstr(&wanted));
    }
}
