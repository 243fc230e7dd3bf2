#include "test.h"

#include "gateway/redact/response.h"

#define SECRET "password-0123456789"
#define HIDDEN "P------------------"

typedef struct {
    HttpSource source;
    Str rest;
} Content;

static int read_content(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Content *content = (Content *)source;
    *ret = str_head(content->rest, 1 + any_below(40000));
    content->rest = str_skip(content->rest, ret->len);
    return ret->len > 0;
}

typedef struct {
    SecretMatcher matcher;
    ResponseFilter filter;
    HttpHead request, response;
    Buf out;
} Fetch;

static void fetch_free(Fetch *fetch) {
    response_filter_free(&fetch->filter);
    matcher_free(&fetch->matcher);
    http_head_free(&fetch->request);
    http_head_free(&fetch->response);
    buf_free(&fetch->out);
}

static void ask(Fetch *fetch, const char *method, const char *name, const char *value) {
    matcher_add(&fetch->matcher, STR(SECRET), STR("P"));
    fetch->filter.redactor.matcher = &fetch->matcher;
    fetch->request.method = str_from(method);
    http_add_field(&fetch->request, str_from(name), str_from(value));
    response_filter_prepare_request(&fetch->filter, &fetch->request);
}

static int answer(Fetch *fetch, const char *name, const char *value, Str body) {
    Content content = {{read_content}, body};
    fetch->response.status = 206;
    fetch->response.framing = any_below(2) ? HTTP_SIZED : HTTP_CHUNKED;
    fetch->response.length = body.len;
    http_add_field(&fetch->response, str_from(name), str_from(value));
    TRY(response_filter_start(&fetch->filter, &fetch->response, &content.source, NULL));
    return http_source_read_all(&fetch->filter.content, &fetch->out, SIZE_MAX, NEVER, NULL);
}

/* As a server would, for a range that it can satisfy. */
static int serve(Fetch *fetch, Str whole) {
    _buf_ Buf stated = {};
    Str first, last, value = str_skip(http_field(&fetch->request, STR("Range")), strlen("bytes="));
    uint64_t start = 0, end = whole.len;
    assert_true(str_cut(value, '-', &first, &last));
    str_to_u64(last, INT64_MAX, &end);
    if (str_to_u64(first, INT64_MAX, &start) < 0)
        start = whole.len - MIN(whole.len, end), end = whole.len;
    Str part = str_skip(str_head(whole, end + 1), start);
    buf_printf(&stated, "bytes %zu-%zu/%zu", (size_t)start, (size_t)start + part.len - 1, whole.len);
    return answer(fetch, "Content-Range", http_keep(&fetch->response, buf_str(&stated)).ptr, part);
}

TEST(any_range_is_that_part_of_the_redacted_whole) {
    FOR_EACH_CASE(400) {
        _cleanup_(fetch_free) Fetch fetch = {};
        _buf_ Buf whole = {}, clean = {}, asked = {}, stated = {};
        int before = (int)any_below(seed_ % 4 ? 50 : 400000),
            beyond = (int)any_below(seed_ % 3 ? 50 : 400000);
        buf_printf(&whole, "%*s" SECRET "%*s", before, "", beyond, "");
        buf_printf(&clean, "%*s" HIDDEN "%*s", before, "", beyond, "");
        size_t total = buf_len(&whole), first = (size_t)MAX(before - 5, 0) + any_below(30);
        size_t last = first + any_below(30), form = any_below(3);
        if (form == 0)
            buf_printf(&asked, "bytes=%zu-%zu", first, last);
        else if (form == 1)
            buf_printf(&asked, "Bytes=%zu-", first);
        else
            buf_printf(&asked, "bytes=-%zu", total - MIN(total, first));
        ask(&fetch, "GET", "Range", buf_cstr(&asked));
        assert_int_equal(serve(&fetch, buf_str(&whole)), 1);

        Str expected = str_skip(str_head(buf_str(&clean), form == 0 ? last + 1 : total), first);
        if (expected.len > 0)
            buf_printf(&stated, "bytes %zu-%zu/%zu", first, first + expected.len - 1, total);
        else
            buf_printf(&stated, "bytes */%zu", total);
        assert_true(str_equal(buf_str(&fetch.out), expected));
        assert_int_equal(fetch.response.status, expected.len ? 206 : 416);
        assert_int_equal(fetch.response.length, expected.len);
        assert_str(http_field(&fetch.response, STR("Content-Range")), buf_cstr(&stated));
    }
}

TEST(only_one_range_of_bytes_that_is_read_gets_wider) {
    static const char *const cases[][4] = {
        {"GET", "Range", "bytes=200000-200001", "bytes=68928-331073"},
        {"POST", "x-ms-range", "bytes=1-2", "bytes=0-131074"},
        {"GET", "Range", "bytes=0-9223372036854775807", "bytes=0-9223372036854775807"},
        {"GET", "Range", "bytes=0-1,2-3", ""},
        {"GET", "Range", "bytes=5-1", ""},
        {"GET", "Range", "items=0-9", "items=0-9"},
        {"PUT", "x-ms-range", "bytes=0-511", "bytes=0-511"},
    };
    FOR_EACH(row, cases) {
        _cleanup_(fetch_free) Fetch fetch = {};
        ask(&fetch, (*row)[0], (*row)[1], (*row)[2]);
        assert_str(http_field(&fetch.request, str_from((*row)[1])), (*row)[3]);
    }
}

TEST(partial_content_without_its_margins_is_refused) {
    static const char *const cases[][4] = {
        {"Request-Range", "bytes=3-10", "Content-Range", "bytes 3-10/100"},
        {"Range", "items=0-7", "Content-Range", "bytes 0-7/100"},
        {"Range", "bytes=0-3,4-7", "Content-Type", "multipart/byteranges; boundary=a"},
        {"Range", "bytes=0-7", "Content-Range", "bytes 0-7/100"},
        {"Range", "bytes=0-7", "Content-Range", "bytes 0-7/*"},
        {"Range", "bytes=92-", "Content-Range", "bytes 92-99/100"},
        {"Range", "bytes=0-7", "Content-Range", "0-7/8"},
        {"Range", "bytes=0-7", "Content-Range", "bytes 0-99/100"}, /* which ends early */
    };
    FOR_EACH(row, cases) {
        _cleanup_(fetch_free) Fetch fetch = {};
        ask(&fetch, "GET", (*row)[0], (*row)[1]);
        assert_fails(answer(&fetch, (*row)[2], (*row)[3], STR("password")), -EBADMSG);
        assert_int_equal(buf_len(&fetch.out), 0);
    }
}

TEST(pages_of_items_and_numbered_parts_pass) {
    _cleanup_(fetch_free) Fetch page = {}, part = {};
    ask(&page, "GET", "Range", "0-1");
    assert_int_equal(answer(&page, "Content-Range", "0-1/9", STR("[1, 2]")), 1);
    assert_string_equal(buf_cstr(&page.out), "[1, 2]");

    ask(&part, "GET", "Accept", "*/*");
    http_add_field(&part.response, STR("x-amz-mp-parts-count"), STR("3"));
    http_add_field(&part.response, STR("x-amz-checksum-crc32"), STR("sum"));
    assert_int_equal(answer(&part, "Content-Range", "bytes 19-37/57", STR(SECRET)), 1);
    assert_string_equal(buf_cstr(&part.out), HIDDEN);
    assert_str(http_field(&part.response, STR("x-amz-checksum-crc32")), "sum");
}
