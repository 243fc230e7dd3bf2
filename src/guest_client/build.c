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
    field_put(&fields, TAG_TEXT, str_from(destination->mode_change));
    field_put_uint(&fields, TAG_FLAGS, destination->flags);
    return open_as_root(channel, REQ_BUILD_COPY, &fields, call, err);
}

int guest_copy_out(Channel *channel, const CopySelection *selection, Call *call, Error *err) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_PATH, str_from(selection->root));
    field_put_uint(&fields, TAG_FLAGS, selection->keeps_parents ? FLAG_PARENTS : 0);
    for (size_t i = 0; i < selection->patterns.count; i++)
        field_put(&fields, TAG_ARG, str_from(selection->patterns.items[i]));
    for (size_t i = 0; i < selection->excluded.count; i++)
        field_put(&fields, TAG_EXCLUDED, str_from(selection->excluded.items[i]));
    return open_as_root(channel, REQ_BUILD_EXPORT, &fields, call, err);
}

void guest_build_mount_add(Buf *list, const GuestBuildMount *mount) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_NAME, str_from(mount->type));
    field_put(&fields, TAG_PATH, str_from(mount->path));
    field_put(&fields, TAG_TARGET, str_from(mount->source));
    field_put(&fields, TAG_TEXT, mount->content);
    field_put_uint(&fields, TAG_SIZE, mount->size);
    field_put_uint(&fields, TAG_UID, mount->uid);
    field_put_uint(&fields, TAG_GID, mount->gid);
    field_put_uint(&fields, TAG_MODE, mount->mode);
    field_put_uint(&fields, TAG_FLAGS, mount->read_only ? FLAG_READ_ONLY : 0);
    field_put(list, TAG_MOUNT, buf_str(&fields));
}

int guest_mount_for_build(Channel *channel, const Buf *list, Call *call, Error *err) {
    _buf_ Buf fields = {};
    MuxMessage message;
    buf_append(&fields, buf_str(list));
    TRY(open_as_root(channel, REQ_BUILD_MOUNT, &fields, call, err));
    TRY(call_receive(call, &message, after(GUEST_REPLY_TIMEOUT), err));
    return message.kind == MSG_STARTED ? 0 : call_protocol_error(err);
}
