/* Buf is a growing queue of bytes: append at the back, consume from the front. It owns its memory, and zero
 * is a valid initial state. Reader parses binary data with bounds checks. Integers are big-endian in both. */
#pragma once

#include <assert.h>
#include <stdarg.h>

#include "base/str.h"

typedef struct {
    char *data;
    size_t start, end, capacity;
} Buf;

static inline size_t buf_len(const Buf *buf) {
    return buf->end - buf->start;
}

/* Valid until the next write to `buf`. */
static inline Str buf_str(const Buf *buf) {
    return buf->data ? (Str){buf->data + buf->start, buf_len(buf)} : STR("");
}

/* The contents with a terminator after them. */
const char *buf_cstr(Buf *buf);

/* The slow path of buf_reserve(). */
char *buf_make_room(Buf *buf, size_t count);

/* Returns room for `count` more bytes. Fill some of it, then call buf_commit() with how much. */
static inline char *buf_reserve(Buf *buf, size_t count) {
    return buf->data && buf->capacity - buf->end >= count ? buf->data + buf->end : buf_make_room(buf, count);
}

static inline void buf_commit(Buf *buf, size_t count) {
    assert(count <= buf->capacity - buf->end);
    buf->end += count;
}

static inline void buf_append(Buf *buf, Str bytes) {
    if (bytes.len == 0)
        return;
    memcpy(buf_reserve(buf, bytes.len), bytes.ptr, bytes.len);
    buf_commit(buf, bytes.len);
}

void buf_append_upper(Buf *buf, Str text);
void buf_printf(Buf *buf, const char *format, ...) _printf_(2, 3);
void buf_vprintf(Buf *buf, const char *format, va_list args) _printf_(2, 0);
void buf_put_uint(Buf *buf, uint64_t value, size_t width);
void buf_put_decimal(Buf *buf, uint64_t value);

/* A 32-bit length, then the bytes. */
void buf_put_blob(Buf *buf, Str bytes);

void buf_consume(Buf *buf, size_t count);
void buf_clear(Buf *buf);

/* Appends all of `from` to `to`, and leaves `from` empty. */
void buf_move(Buf *to, Buf *from);

/* Wipes what the buffer held, as secrets pass through buffers. */
void buf_free(Buf *buf);
#define _buf_ _cleanup_(buf_free)

/* A read past the end returns zero or an empty string, and sets `failed`, which stays set. So one check at
 * the end covers a whole message. */
typedef struct {
    Str rest;
    bool failed;
} Reader;

Str read_bytes(Reader *reader, size_t count);
Str read_blob(Reader *reader);
uint8_t read_u8(Reader *reader);
uint16_t read_u16(Reader *reader);
uint32_t read_u32(Reader *reader);
uint64_t read_u64(Reader *reader);
