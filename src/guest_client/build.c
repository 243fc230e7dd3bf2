#include "guest_client/build.h"

static int open_as_root(Channel *channel, GuestMessage request, Buf *fields, Call *call, Error *err) {
    field_put(fields, TAG_USER, STR("root"));
    return call_open(channel, request, buf_str(fields), call, err);
}

int guest_apply_layer(Channel *channel, Call *call, Error *err) {
    _buf_ Buf fields = {};
    return open_as_root(channel, REQ_BUILD_LAYER, &fields, call, err);
}

int guest_copy_in(Channel *channel, const CopyDestination *destination, Call *call, Error *err) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_PATH, str_from(destination->path));
    field_put(&fields, TAG_NAME, str_from(destination->owner));
    if (destination->member)
        field_put(&fields, TAG_TARGET, str_from(destination->member));
    if (destination->mode >= 0)
        field_put_uint(&fields, TAG_MODE, (uint64_t)destination->mode);
    return open_as_root(channel, REQ_BUILD_COPY, &fields, call, err);
}

int guest_copy_out(Channel *channel, const Strv *patterns, Call *call, Error *err) {
    _buf_ Buf fields = {};
    for (size_t i = 0; i < patterns->count; i++)
        field_put(&fields, TAG_ARG, str_from(patterns->items[i]));
    return open_as_root(channel, REQ_BUILD_EXPORT, &fields, call, err);
}
