#include "guest_client/volumes.h"

static Buf as_root(void) {
    Buf fields = {};
    field_put(&fields, TAG_USER, STR("root"));
    return fields;
}

int guest_detach_volumes(Channel *channel, uint64_t kept, const Strv *paths, uint64_t *in_use, Error *err) {
    _buf_ Buf fields = as_root(), result = {};
    field_put_uint(&fields, TAG_DRIVES, kept);
    FOR_EACH_OF(path, paths->items, paths->count)
        field_put(&fields, TAG_PATH, str_from(*path));
    TRY(call_once(channel, REQ_VOLUMES_DETACH, buf_str(&fields), GUEST_REPLY_TIMEOUT, &result, err));
    *in_use = field_uint(buf_str(&result), TAG_DRIVES);
    return 0;
}

int guest_mount_volume(Channel *channel, const GuestMount *mount, Error *err) {
    _buf_ Buf fields = as_root();
    field_put_uint(&fields, TAG_DRIVE, mount->drive);
    field_put_uint(&fields, TAG_SIZE, mount->size);
    field_put(&fields, TAG_PATH, str_from(mount->path));
    field_put(&fields, TAG_NAME, str_from(mount->owner));
    field_put_uint(&fields, TAG_FLAGS, mount->read_only ? FLAG_READ_ONLY : 0);
    return call_once(channel, REQ_VOLUME_MOUNT, buf_str(&fields), GUEST_REPLY_TIMEOUT, NULL, err);
}

int guest_freeze_volume(Channel *channel, unsigned drive, usec_t deadline, Call *call, Error *err) {
    _buf_ Buf fields = as_root();
    MuxMessage message;
    field_put_uint(&fields, TAG_DRIVE, drive);
    TRY(call_open(channel, REQ_VOLUME_FREEZE, buf_str(&fields), call, err));
    TRY(call_receive(call, &message, deadline, err));
    return message.kind == MSG_STARTED ? 0 : call_protocol_error(err);
}

static void put_if_given(Buf *fields, GuestTag tag, uint64_t value) {
    if (value != NOT_GIVEN)
        field_put_uint(fields, tag, value);
}

int guest_open_volume_file(Channel *channel, GuestMessage kind, const VolumeFileRequest *request, Call *call,
                           Error *err) {
    _buf_ Buf fields = as_root();
    field_put(&fields, TAG_TARGET, str_from(request->root));
    field_put(&fields, TAG_PATH, request->path);
    field_put_uint(&fields, TAG_SIZE, request->depth);
    field_put_uint(&fields, TAG_FLAGS, request->force ? FLAG_FORCE : 0);
    put_if_given(&fields, TAG_UID, request->uid);
    put_if_given(&fields, TAG_GID, request->gid);
    put_if_given(&fields, TAG_MODE, request->mode);
    return call_open(channel, kind, buf_str(&fields), call, err);
}

usec_t file_info_accessed(const FileInfo *info) {
    return field_uint(buf_str(&info->storage), TAG_ACCESSED);
}

usec_t file_info_changed(const FileInfo *info) {
    return field_uint(buf_str(&info->storage), TAG_CHANGED);
}
