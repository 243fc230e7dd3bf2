#include "api/e2b/envelope.h"

int envelope_parse(Str input, Str *message, Error *err) {
    Reader reader = {.rest = input};
    uint8_t flags = read_u8(&reader);
    uint32_t length = read_u32(&reader);
    if (flags != 0)
        return fail(err, -EBADMSG, "a frame of the request has flags; send plain, uncompressed messages");
    if (length > ENVELOPE_MAX_MESSAGE)
        return fail(err, -E2BIG, "a message exceeds %d bytes; send it in parts", ENVELOPE_MAX_MESSAGE);
    Str bytes = read_bytes(&reader, length);
    if (reader.failed)
        return 0;
    *message = bytes;
    return (int)(input.len - reader.rest.len);
}

void envelope_write(Buf *out, uint8_t flags, const json_t *message) {
    _buf_ Buf text = {};
    json_append(&text, message);
    buf_put_uint(out, flags, 1);
    buf_put_blob(out, buf_str(&text));
}
