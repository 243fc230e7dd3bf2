#include "gateway/redact/range.h"

#include <inttypes.h>

#include "gateway/redact/redactor.h"

#define MARGIN ((uint64_t)REDACT_CONTEXT)
#define MAX_OFFSET ((uint64_t)INT64_MAX)
#define UNKNOWN UINT64_MAX

typedef struct {
    uint64_t first, last, total;
} Span;

static bool is_in_bytes(Str value) {
    return str_equal_nocase(str_head(value, strlen("bytes")), STR("bytes"));
}

/* §14.1.2 */
static bool parse_range(Str value, RangeFilter *range) {
    Str first, last;
    value = str_skip(value, strlen("bytes"));
    if (!str_strip_prefix(&value, STR("=")) || !str_cut(str_trim(value), '-', &first, &last))
        return false;
    range->is_suffix = first.len == 0;
    range->last = UNKNOWN;
    if (range->is_suffix)
        return str_to_u64(last, MAX_OFFSET, &range->first) == 0;
    return str_to_u64(first, MAX_OFFSET, &range->first) == 0 &&
           (last.len == 0 ||
            (str_to_u64(last, MAX_OFFSET, &range->last) == 0 && range->first <= range->last));
}

/* §14.4 */
static bool parse_content_range(Str value, Span *span) {
    Str first, last, total;
    span->total = UNKNOWN;
    return is_in_bytes(value) && str_cut(str_trim(str_skip(value, strlen("bytes"))), '-', &first, &last) &&
           str_cut(last, '/', &last, &total) && str_to_u64(first, MAX_OFFSET, &span->first) == 0 &&
           str_to_u64(last, MAX_OFFSET, &span->last) == 0 &&
           (str_equal(total, STR("*")) || str_to_u64(total, MAX_OFFSET, &span->total) == 0) &&
           span->first <= span->last && span->last < span->total;
}

static uint64_t plus_margin(uint64_t offset) {
    return MIN(offset + MARGIN, MAX_OFFSET);
}

void range_filter_widen(RangeFilter *range, HttpHead *request) {
    /* Azure's own header overrides the standard one. In a PUT either says where to write, so leave it. */
    Str name = http_field(request, STR("x-ms-range")).ptr ? STR("x-ms-range") : STR("Range");
    Str value = http_field(request, name);
    bool reads = str_equal(request->method, STR("GET")) || str_equal(request->method, STR("POST"));
    if (!reads || !is_in_bytes(value))
        return;

    range->is_widened = http_field_count(request, name) == 1 && parse_range(value, range);
    http_remove_field(request, STR("Range"));
    http_remove_field(request, STR("x-ms-range"));

    /* These ask for a digest of the wider range, which is of no use, and which Azure limits to 4 MiB. */
    http_remove_field(request, STR("x-ms-range-get-content-md5"));
    http_remove_field(request, STR("x-ms-range-get-content-crc64"));
    if (!range->is_widened)
        return;

    _buf_ Buf wider = {};
    if (range->is_suffix)
        buf_printf(&wider, "bytes=-%" PRIu64, plus_margin(range->first));
    else
        buf_printf(&wider, "bytes=%" PRIu64 "-", range->first - MIN(range->first, MARGIN));
    if (range->last != UNKNOWN)
        buf_put_decimal(&wider, plus_margin(range->last));
    http_add_field(request, name, http_keep(request, buf_str(&wider)));
}

static void set_status(HttpHead *response, unsigned status, Str reason) {
    response->status = status;
    response->reason = reason;
}

/* With no bytes in `span`, says that the range cannot be satisfied. */
static void describe(HttpHead *response, Span span) {
    _buf_ Buf text = {};
    bool is_empty = span.first >= span.total;
    if (is_empty) {
        set_status(response, 416, STR("Range Not Satisfiable"));
        buf_append(&text, STR("bytes */"));
    } else {
        buf_printf(&text, "bytes %" PRIu64 "-%" PRIu64 "/", span.first, span.last);
    }
    if (span.total == UNKNOWN)
        buf_append(&text, STR("*"));
    else
        buf_put_decimal(&text, span.total);
    http_set_field(response, STR("Content-Range"), http_keep(response, buf_str(&text)));
    response->framing = is_empty ? HTTP_CHUNKED : HTTP_SIZED;
    response->has_length = !is_empty;
    response->length = is_empty ? 0 : span.last - span.first + 1;
}

static bool is_whole(Span span) {
    return span.first == 0 && span.last == span.total - 1;
}

static bool has_byte_ranges(const RangeFilter *range, const HttpHead *response) {
    Str multipart = STR("multipart/byteranges");
    bool is_stated = is_in_bytes(http_field(response, STR("Content-Range")));
    if (response->status != 206)
        return response->status == 200 && range->is_widened && is_stated;
    return range->is_widened || is_stated ||
           str_equal_nocase(str_head(http_field(response, STR("Content-Type")), multipart.len), multipart);
}

static int refuse(Error *err) {
    return fail(err, -EBADMSG,
                "the response is a part of some content, and cannot be checked for secrets at its ends; ask "
                "for the whole, or for one range with a Range header");
}

/* The part of the guest's range that is at least a margin away from where `got` cuts the content. */
static int choose_span(const RangeFilter *range, Span got, Span *ret, Error *err) {
    if (range->is_suffix && got.total == UNKNOWN)
        return refuse(err);
    uint64_t first = range->is_suffix ? got.total - MIN(got.total, range->first) : range->first;
    uint64_t before = got.first == 0 ? 0 : MARGIN, beyond = got.last == got.total - 1 ? 0 : MARGIN;
    if (first < got.total && (got.first + before > first || first + beyond > got.last))
        return refuse(err);
    *ret = (Span){first, MIN(range->last, got.last - beyond), got.total};
    return 0;
}

int range_filter_narrow(RangeFilter *range, HttpHead *response, bool is_coded, Error *err) {
    Span got, given;
    if (!has_byte_ranges(range, response))
        return 0;
    if (!parse_content_range(http_field(response, STR("Content-Range")), &got))
        return refuse(err);

    /* S3 sets this header on a part that was requested by number. The upload fixed that part's ends. */
    if (range->is_widened)
        TRY(choose_span(range, got, &given, err));
    else if (is_whole(got) || http_field(response, STR("x-amz-mp-parts-count")).ptr)
        given = got;
    else
        return refuse(err);

    if (is_coded && !is_whole(given))
        return fail(err, -EBADMSG,
                    "the response is a part of compressed content, so it cannot be checked for secrets; ask "
                    "for the whole");
    if (is_coded) {
        set_status(response, 200, STR("OK"));
        http_remove_field(response, STR("Content-Range"));
        return 0;
    }
    describe(response, given);
    range->is_partial = true;
    range->unread = got.last - got.first + 1;
    range->skip = given.first - got.first;
    range->left = response->length;
    return 0;
}

int range_filter_count(RangeFilter *range, size_t count, Error *err) {
    if (count > range->unread || (count == 0 && range->unread > 0))
        return fail(err, -EBADMSG, "the response's length is not that of its Content-Range");
    range->unread -= count;
    return 0;
}

Str range_filter_cut(RangeFilter *range, Str piece) {
    Str part = str_head(str_skip(piece, range->skip), range->left);
    range->skip -= MIN(range->skip, piece.len);
    range->left -= part.len;
    if (range->left == 0 && part.len > 0) {
        range->last_byte = part.ptr[--part.len];
        range->ending = (Str){&range->last_byte, 1};
    }
    return part;
}
