#include "http/url.h"

Str url_path(Str target) {
    Str path, query;
    str_cut(target, '?', &path, &query);
    return path;
}

Str url_query(Str target) {
    return str_skip(target, url_path(target).len + 1);
}

void url_encode(Buf *out, Str text) {
    for (; text.len; text = str_skip(text, 1)) {
        if (str_is_word(str_head(text, 1), "-._~"))
            buf_append(out, str_head(text, 1));
        else
            buf_printf(out, "%%%02X", (uint8_t)text.ptr[0]);
    }
}

static void decode(Buf *out, Str text, bool plus_is_space) {
    for (size_t i = 0; i < text.len; i++) {
        int byte = (uint8_t)text.ptr[i];
        if (byte == '%' && i + 2 < text.len && hex_digit(text.ptr[i + 1]) >= 0 &&
            hex_digit(text.ptr[i + 2]) >= 0) {
            byte = hex_digit(text.ptr[i + 1]) * 16 + hex_digit(text.ptr[i + 2]);
            i += 2;
        } else if (byte == '+' && plus_is_space) {
            byte = ' ';
        }
        buf_put_uint(out, (uint64_t)byte, 1);
    }
}

void url_decode(Buf *out, Str text) {
    decode(out, text, false);
}

bool url_query_next(Str *query, Str name, Buf *out) {
    for (Str pair, key, value; str_next(query, '&', &pair);) {
        str_cut(pair, '=', &key, &value);
        if (str_equal(key, name)) {
            decode(out, value, true);
            return true;
        }
    }
    return false;
}

bool url_query_get(Str target, Str name, Buf *out) {
    Str query = url_query(target);
    return url_query_next(&query, name, out);
}
