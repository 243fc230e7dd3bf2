#include "protocol/guest.h"

void field_put(Buf *fields, GuestTag tag, Str value) {
    buf_put_uint(fields, tag, 1);
    buf_put_blob(fields, value);
}

void field_put_uint(Buf *fields, GuestTag tag, uint64_t value) {
    buf_put_uint(fields, tag, 1);
    buf_put_uint(fields, sizeof(value), 4);
    buf_put_uint(fields, value, sizeof(value));
}

bool field_next(Str *fields, GuestTag tag, Str *ret) {
    for (Reader reader = {.rest = *fields};;) {
        uint8_t found = read_u8(&reader);
        Str value = read_blob(&reader);
        if (reader.failed)
            return false;
        if (found == tag) {
            *fields = reader.rest;
            *ret = value;
            return true;
        }
    }
}

Str field_get(Str fields, GuestTag tag) {
    Str value;
    return field_next(&fields, tag, &value) ? value : STR("");
}

uint64_t field_uint(Str fields, GuestTag tag) {
    return read_u64(&(Reader){.rest = field_get(fields, tag)});
}

char *field_text(Str fields, GuestTag tag) {
    return str_dup(field_get(fields, tag));
}
