#include "base/buf.h"

#include <assert.h>
#include <stdio.h>

#include "base/alloc.h"

char *buf_make_room(Buf *buf, size_t count) {
    /* Moving the contents to the front pays only if that frees at least as many bytes as it copies. */
    size_t length = buf_len(buf);
    if (buf->data && buf->start >= length && buf->capacity - length >= count) {
        memmove(buf->data, buf->data + buf->start, length);
    } else {
        size_t capacity = MAX(2 * length + count, 256);
        char *data = xrealloc(NULL, capacity, 1);
        if (buf->data)
            memcpy(data, buf->data + buf->start, length);
        free_wiped(buf->data);
        buf->data = data;
        buf->capacity = capacity;
    }
    buf->start = 0;
    buf->end = length;
    return buf->data + length;
}

const char *buf_cstr(Buf *buf) {
    *buf_reserve(buf, 1) = '\0';
    return buf->data + buf->start;
}

void buf_append_upper(Buf *buf, Str text) {
    for (const char *c = text.ptr; c < text.ptr + text.len; c++)
        buf_put_uint(buf, (uint64_t)(*c >= 'a' && *c <= 'z' ? *c - ('a' - 'A') : *c), 1);
}

void buf_vprintf(Buf *buf, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    assert(length >= 0);
    vsnprintf(buf_reserve(buf, (size_t)length + 1), (size_t)length + 1, format, args);
    buf_commit(buf, (size_t)length);
}

void buf_printf(Buf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    buf_vprintf(buf, format, args);
    va_end(args);
}

void buf_put_uint(Buf *buf, uint64_t value, size_t width) {
    char *bytes = buf_reserve(buf, width);
    for (size_t i = width; i > 0; i--, value >>= 8)
        bytes[i - 1] = (char)value;
    buf_commit(buf, width);
}

void buf_put_decimal(Buf *buf, uint64_t value) {
    char digits[20], *first = digits + sizeof(digits);
    do
        *--first = (char)('0' + value % 10);
    while ((value /= 10) > 0);
    buf_append(buf, (Str){first, (size_t)(digits + sizeof(digits) - first)});
}

void buf_put_blob(Buf *buf, Str bytes) {
    buf_put_uint(buf, bytes.len, 4);
    buf_append(buf, bytes);
}

void buf_consume(Buf *buf, size_t count) {
    assert(count <= buf_len(buf));
    buf->start += count;
    if (buf->start == buf->end)
        buf_clear(buf);
}

void buf_clear(Buf *buf) {
    buf->start = buf->end = 0;
}

void buf_move(Buf *to, Buf *from) {
    Buf empty = *to;
    if (buf_len(to) > 0) {
        buf_append(to, buf_str(from));
        buf_clear(from);
        return;
    }
    *to = *from;
    *from = empty;
}

void buf_free(Buf *buf) {
    free_wiped(buf->data);
    *buf = (Buf){};
}

Str read_bytes(Reader *reader, size_t count) {
    if (reader->failed || count > reader->rest.len) {
        reader->failed = true;
        return STR("");
    }
    Str bytes = str_head(reader->rest, count);
    reader->rest = str_skip(reader->rest, count);
    return bytes;
}

Str read_blob(Reader *reader) {
    return read_bytes(reader, read_u32(reader));
}

static uint64_t read_uint(Reader *reader, size_t width) {
    Str bytes = read_bytes(reader, width);
    uint64_t value = 0;
    for (size_t i = 0; i < bytes.len; i++)
        value = value << 8 | (uint8_t)bytes.ptr[i];
    return value;
}

uint8_t read_u8(Reader *reader) {
    return (uint8_t)read_uint(reader, 1);
}

uint16_t read_u16(Reader *reader) {
    return (uint16_t)read_uint(reader, 2);
}

uint32_t read_u32(Reader *reader) {
    return (uint32_t)read_uint(reader, 4);
}

uint64_t read_u64(Reader *reader) {
    return read_uint(reader, 8);
}
