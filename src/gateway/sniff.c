#include "gateway/sniff.h"

#include "http/head.h"

/* RFC 9112 §3 lets a server split the line at any of these. Python's also splits at the rest. */
static bool is_space(char c) {
    return is_blank(c) || (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1f) || c == '\x85' || c == '\xa0';
}

static void take_method(RequestLine *line, char c) {
    Str get = STR("get");
    if (is_space(c)) {
        line->state = c == '\n' ? LINE_IS_OTHER : line->matched == get.len ? LINE_GAP : LINE_REST;
        line->matched = 1;
        return;
    }
    line->state = http_is_token((Str){&c, 1}) ? LINE_METHOD : LINE_IS_OTHER;
    line->matched =
        line->matched < get.len && to_lower(c) == get.ptr[line->matched] ? line->matched + 1 : SIZE_MAX;
}

static void take_rest(RequestLine *line, char c) {
    Str version = STR(" http/");
    line->matched = is_space(c) ? 1 : to_lower(c) == version.ptr[line->matched] ? line->matched + 1 : 0;
    line->state = c == '\n' ? LINE_IS_OTHER : line->matched == version.len ? LINE_IS_HTTP : LINE_REST;
}

bool sniff_request(RequestLine *line, Str bytes) {
    for (size_t i = 0; i < bytes.len && line->state < LINE_IS_HTTP; i++) {
        char c = bytes.ptr[i];
        if (line->state == LINE_METHOD || (line->state == LINE_LEADING && !is_space(c)))
            take_method(line, c);
        else if (line->state == LINE_GAP && c == '/') /* HTTP/0.9 has only GET, and no version */
            line->state = LINE_IS_HTTP;
        else if (line->state == LINE_REST || (line->state == LINE_GAP && (c == '\n' || !is_space(c))))
            take_rest(line, c);
    }
    return line->state == LINE_IS_HTTP;
}

/* An HTTP/2 server begins with SETTINGS, or with GOAWAY if it dislikes the client (RFC 9113 §3.4). */
static SniffResult sniff_frame(Str bytes) {
    Reader reader = {.rest = bytes};
    uint16_t length_above_255 = read_u16(&reader);
    read_u8(&reader);
    uint8_t type = read_u8(&reader), flags = read_u8(&reader);
    uint32_t stream = read_u32(&reader);
    if (bytes.ptr[0] != 0 || length_above_255 != 0)
        return SNIFF_OTHER;
    if (reader.failed)
        return SNIFF_UNCLEAR;
    return (type == 4 || type == 7) && flags == 0 && stream == 0 ? SNIFF_HTTP : SNIFF_OTHER;
}

SniffResult sniff_response(Str bytes) {
    /* A server that falls back to HTTP/0.9 sends its error page with no head. */
    static const Str starts[] = {STR("HTTP/"), STR("<!DOCTYPE html"), STR("<html")};
    FOR_EACH(start, starts)
        if (str_equal_nocase(str_head(bytes, start->len), str_head(*start, bytes.len)))
            return bytes.len < start->len ? SNIFF_UNCLEAR : SNIFF_HTTP;
    return sniff_frame(bytes);
}
