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

void url_escape_others(Buf *out, Str text) {
    for (size_t i = 0; i < text.len; i++)
        ((uint8_t)text.ptr[i] < 0x80 ? buf_append : url_encode)(out, (Str){&text.ptr[i], 1});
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

void url_decode_form(Buf *out, Str text) {
    decode(out, text, true);
}

bool url_query_next(Str *query, Str name, Buf *out) {
    for (Str pair, key, value; str_next(query, '&', &pair);) {
        str_cut(pair, '=', &key, &value);
        _buf_ Buf plain = {};
        decode(&plain, key, true);
        if (str_equal(buf_str(&plain), name)) {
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
