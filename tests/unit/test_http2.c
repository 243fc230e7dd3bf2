#include "test.h"

#include "http/http2_head.h"

TEST(a_block_is_refused_or_reads_back_as_just_its_own_fields) {
    static const char *const names[] = {"a",   "x-b", "cookie", "content-length", "transfer-encoding", "host",
                                        "a b", "a:b", ""};
    FOR_EACH_CASE(5000) {
        _cleanup_(http2_block_free) Http2Block block = {};
        _buf_ Buf method = {}, path = {}, wire = {};
        _head_ HttpHead head = {}, again = {};
        buf_append(&method, STR("GET"));
        buf_append(&path, STR("/a"));
        if (any_below(3) == 0)
            any_text(any_below(2) ? &method : &path, 1, 3, "a /\r\n:");
        http2_block_add(&block, STR(":method"), buf_str(&method));
        http2_block_add(&block, STR(":path"), buf_str(&path));
        http2_block_add(&block, STR(":authority"), STR("a.test"));
        size_t count = any_below(3);
        for (size_t i = 0; i < count; i++) {
            _buf_ Buf value = {};
            any_text(&value, 0, 5, any_below(2) ? "1" : "a1:\r\n ");
            http2_block_add(&block, str_from(ANY_OF(names)), buf_str(&value));
        }
        bool is_last = any_below(2);
        if (http2_block_to_request(&block, is_last, &head, NULL) < 0)
            continue;

        http_write_head(&wire, &head);
        assert_int_equal(http_parse_request(buf_str(&wire), &again, NULL), buf_len(&wire));
        assert_true(str_equal(again.method, buf_str(&method)) && str_equal(again.target, buf_str(&path)));
        assert_in_range(again.n_fields, 1, 1 + count);
        assert_str(http_field(&again, STR("Host")), "a.test");
        assert_true(is_last ? again.length == 0 && again.framing != HTTP_CHUNKED
                            : again.framing != HTTP_NO_BODY);
    }
}
