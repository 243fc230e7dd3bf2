#include "protocol/file_calls.h"

#include <limits.h>

enum {
    LENGTH_SIZE = 4,
    ATTRIBUTES_SIZE = 32,
    CALL_FIXED_SIZE = 29 + ATTRIBUTES_SIZE,
    ANSWER_FIXED_SIZE = 12 + ATTRIBUTES_SIZE,
};

static void put_attributes(Buf *out, const FileAttributes *attributes) {
    buf_put_uint(out, attributes->has, 4);
    buf_put_uint(out, attributes->size, 8);
    buf_put_uint(out, attributes->uid, 4);
    buf_put_uint(out, attributes->gid, 4);
    buf_put_uint(out, attributes->mode, 4);
    buf_put_uint(out, attributes->accessed, 4);
    buf_put_uint(out, attributes->modified, 4);
}

static void read_attributes(Reader *reader, FileAttributes *ret) {
    ret->has = read_u32(reader) & HAS_ALL;
    ret->size = read_u64(reader);
    ret->uid = read_u32(reader);
    ret->gid = read_u32(reader);
    ret->mode = read_u32(reader);
    ret->accessed = read_u32(reader);
    ret->modified = read_u32(reader);
}

void file_call_put(Buf *out, const FileCall *call) {
    buf_put_uint(out, CALL_FIXED_SIZE + call->path.len + call->data.len, LENGTH_SIZE);
    buf_put_uint(out, call->kind, 1);
    buf_put_uint(out, call->handle, 4);
    buf_put_uint(out, call->flags, 4);
    buf_put_uint(out, call->length, 4);
    buf_put_uint(out, call->offset, 8);
    buf_put_blob(out, call->path);
    buf_put_blob(out, call->data);
    put_attributes(out, &call->attributes);
}

void file_answer_put(Buf *out, const FileAnswer *answer) {
    buf_put_uint(out, ANSWER_FIXED_SIZE + answer->data.len, LENGTH_SIZE);
    buf_put_uint(out, answer->error, 4);
    buf_put_uint(out, answer->handle, 4);
    buf_put_blob(out, answer->data);
    put_attributes(out, &answer->attributes);
}

void folder_entry_put(Buf *out, const FolderEntry *entry) {
    buf_put_blob(out, entry->name);
    buf_put_blob(out, entry->owner);
    buf_put_blob(out, entry->group);
    buf_put_uint(out, entry->links, 4);
    put_attributes(out, &entry->attributes);
}

/* Returns as the parsers do. */
static int open_frame(Str bytes, Reader *ret) {
    Reader reader = {.rest = bytes};
    uint32_t length = read_u32(&reader);
    if (length > FILE_CALL_MAX_FRAME)
        return -EPROTO;
    *ret = (Reader){.rest = read_bytes(&reader, length)};
    return reader.failed ? 0 : (int)length + LENGTH_SIZE;
}

int file_call_parse(Str bytes, FileCall *ret) {
    Reader reader;
    int size = open_frame(bytes, &reader);
    if (size <= 0)
        return size;
    ret->kind = read_u8(&reader);
    ret->handle = read_u32(&reader);
    ret->flags = read_u32(&reader);
    ret->length = read_u32(&reader);
    ret->offset = read_u64(&reader);
    ret->path = read_blob(&reader);
    ret->data = read_blob(&reader);
    read_attributes(&reader, &ret->attributes);
    return reader.failed ? -EPROTO : size;
}

int file_answer_parse(Str bytes, FileAnswer *ret) {
    Reader reader;
    int size = open_frame(bytes, &reader);
    if (size <= 0)
        return size;
    ret->error = read_u32(&reader);
    ret->handle = read_u32(&reader);
    ret->data = read_blob(&reader);
    read_attributes(&reader, &ret->attributes);
    return reader.failed ? -EPROTO : size;
}

int folder_entry_parse(Str bytes, FolderEntry *ret) {
    Reader reader = {.rest = bytes};
    if (bytes.len == 0)
        return 0;
    ret->name = read_blob(&reader);
    ret->owner = read_blob(&reader);
    ret->group = read_blob(&reader);
    ret->links = read_u32(&reader);
    read_attributes(&reader, &ret->attributes);
    if (reader.failed || ret->name.len == 0 || ret->name.len > NAME_MAX || str_has(ret->name, '/') ||
        str_has(ret->name, '\0'))
        return -EPROTO;
    return (int)(bytes.len - reader.rest.len);
}
