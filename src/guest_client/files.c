#include "guest_client/files.h"

/* `extra` holds the fields that only this kind of request has. */
static int open_request(Channel *channel, GuestMessage kind, const FileRequest *request, Str extra,
                        Call *call, Error *err) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_USER, request->user);
    field_put(&fields, TAG_PATH, request->path);
    field_put_uint(&fields, TAG_FLAGS, request->flags);
    buf_append(&fields, extra);
    return call_open(channel, kind, buf_str(&fields), call, err);
}

static void decode_info(Str received, FileInfo *info) {
    buf_clear(&info->storage);
    buf_append(&info->storage, received);
    Str fields = buf_str(&info->storage);
    *info = (FileInfo){
        .name = field_get(fields, TAG_NAME),
        .target = field_get(fields, TAG_TARGET),
        .mode = (mode_t)field_uint(fields, TAG_MODE),
        .size = field_uint(fields, TAG_SIZE) & INT64_MAX,
        .uid = field_uint(fields, TAG_UID) & INT64_MAX,
        .gid = field_uint(fields, TAG_GID) & INT64_MAX,
        .modified = field_uint(fields, TAG_TIME),
        .path = field_get(fields, TAG_PATH),
        .owner = field_get(fields, TAG_USER),
        .group = field_get(fields, TAG_GROUP),
        .storage = info->storage,
    };
}

void file_info_free(FileInfo *info) {
    buf_free(&info->storage);
    *info = (FileInfo){};
}

void file_info_attributes(const FileInfo *info, Strv *out) {
    for (Str fields = buf_str(&info->storage), attribute; field_next(&fields, TAG_METADATA, &attribute);)
        strv_add(out, attribute);
}

static int finish_with_info(Call *call, FileInfo *ret, usec_t deadline, Error *err) {
    _buf_ Buf result = {};
    TRY(call_finish(call, &result, deadline, err));
    if (ret)
        decode_info(buf_str(&result), ret);
    return 0;
}

static int ask_for_info(Channel *channel, GuestMessage kind, const FileRequest *request, Str extra,
                        FileInfo *ret, Error *err) {
    _call_ Call call = {};
    TRY(open_request(channel, kind, request, extra, &call, err));
    return finish_with_info(&call, ret, after(GUEST_REPLY_TIMEOUT), err);
}

int guest_stat(Channel *channel, const FileRequest *request, FileInfo *ret, Error *err) {
    return ask_for_info(channel, request->detailed ? REQ_STAT_DETAILED : REQ_STAT, request, STR(""), ret,
                        err);
}

int guest_mkdir(Channel *channel, const FileRequest *request, FileInfo *ret, Error *err) {
    return ask_for_info(channel, request->detailed ? REQ_MKDIR_EXCLUSIVE : REQ_MKDIR, request, STR(""), ret,
                        err);
}

int guest_move(Channel *channel, const FileRequest *request, Str to, FileInfo *ret, Error *err) {
    _buf_ Buf extra = {};
    field_put(&extra, TAG_TARGET, to);
    return ask_for_info(channel, request->detailed ? REQ_MOVE_WITH_PARENTS : REQ_MOVE, request,
                        buf_str(&extra), ret, err);
}

int guest_remove(Channel *channel, const FileRequest *request, Error *err) {
    _call_ Call call = {};
    TRY(open_request(channel, REQ_REMOVE, request, STR(""), &call, err));
    return call_wait_done(&call, NEVER, err);
}

int guest_read_file(Channel *channel, const FileRequest *request, Call *call, Error *err) {
    return open_request(channel, REQ_READ, request, STR(""), call, err);
}

int guest_read_archive(Channel *channel, const FileRequest *request, Call *call, Error *err) {
    return open_request(channel, REQ_PACK, request, STR(""), call, err);
}

int guest_write_file(Channel *channel, const FileRequest *request, int mode, const Strv *attributes,
                     Call *call, Error *err) {
    _buf_ Buf extra = {};
    if (mode != FILE_MODE_KEEP)
        field_put_uint(&extra, TAG_MODE, (uint64_t)mode);
    for (size_t i = 0; attributes && i < attributes->count; i++)
        field_put(&extra, TAG_METADATA, str_from(attributes->items[i]));
    return open_request(channel, request->detailed ? REQ_WRITE_IN_PLACE : REQ_WRITE, request, buf_str(&extra),
                        call, err);
}

int guest_write_archive(Channel *channel, const FileRequest *request, Str name, Call *call, Error *err) {
    _buf_ Buf extra = {};
    field_put(&extra, TAG_NAME, name);
    return open_request(channel, REQ_UNPACK, request, buf_str(&extra), call, err);
}

int guest_finish_write(Call *call, FileInfo *ret, usec_t deadline, Error *err) {
    TRY(call_end_input(call, deadline, err));
    return finish_with_info(call, ret, deadline, err);
}

int guest_list(Channel *channel, const FileRequest *request, unsigned depth, Call *call, Error *err) {
    _buf_ Buf extra = {};
    if (request->detailed)
        field_put_uint(&extra, TAG_SIZE, depth);
    return open_request(channel, request->detailed ? REQ_LIST_DETAILED : REQ_LIST, request, buf_str(&extra),
                        call, err);
}

int guest_list_next(Call *call, FileInfo *ret, usec_t deadline, Error *err) {
    Str fields;
    if (!TRY(call_receive_item(call, MSG_ENTRY, &fields, deadline, err)))
        return 0;
    decode_info(fields, ret);
    return 1;
}

void file_change_free(FileChange *change) {
    file_info_free(&change->file);
}

int guest_watch(Channel *channel, const FileRequest *request, Call *call, Error *err) {
    return open_request(channel, REQ_WATCH, request, STR(""), call, err);
}

int guest_watch_next(Call *call, FileChange *ret, usec_t deadline, Error *err) {
    if (!TRY(guest_list_next(call, &ret->file, deadline, err)))
        return 0;
    Str fields = buf_str(&ret->file.storage);

    /* A change of a kind that we do not know counts as one that was missed. */
    ret->kind = (GuestChange)MIN(field_uint(fields, TAG_CHANGE), CHANGE_OVERFLOW);
    ret->path = ret->file.path;
    ret->relative_path = field_get(fields, TAG_TEXT);
    ret->is_move = field_uint(fields, TAG_FLAGS) & FLAG_MOVED;
    return 1;
}
