/* The routes for a guest's files. Contents pass through as streams, unread. */
#include "guest_client/files.h"

#include <limits.h>
#include <sys/stat.h>

#include "api/v1/v1.h"
#include "http/url.h"

typedef struct {
    GuestHandle *guest;
    Channel *channel;
    Buf path, user;
    FileRequest target; /* its strings are those two */
    Call call;
    FileInfo info;
} FileOperation;

static void file_operation_free(FileOperation *file) {
    call_close(&file->call);
    guest_close(file->guest);
    buf_free(&file->path);
    buf_free(&file->user);
    file_info_free(&file->info);
}
#define _file_operation_ _cleanup_(file_operation_free)

/* With no `fallback`, the parameter is required. */
static int query_text(const Request *request, const char *name, const char *fallback, Buf *ret, Error *err) {
    url_query_get(request->head.target, str_from(name), ret);
    if ((buf_len(ret) == 0 && !fallback) || buf_len(ret) >= PATH_MAX || str_has(buf_str(ret), '\0'))
        return fail(err, -EINVAL, "\"%s\" is missing or malformed; give it in the query", name);
    if (buf_len(ret) == 0)
        buf_append(ret, str_from(fallback));
    return 0;
}

static int begin(const Request *request, FileOperation *file, Error *err) {
    TRY(query_text(request, "path", NULL, &file->path, err));
    TRY(request_guest(request, &file->guest, err));
    TRY(query_text(request, "user", guest_default_user(file->guest), &file->user, err));
    file->channel = guest_channel(file->guest);
    file->target = (FileRequest){buf_str(&file->path), buf_str(&file->user),
                                 (query_flag(request, "recursive") ? FLAG_RECURSIVE : 0) |
                                     (query_flag(request, "merge") ? FLAG_MERGE : 0)};
    return 0;
}

static json_t *describe_file(const FileInfo *info) {
    mode_t mode = info->mode;
    const char *type = S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "other";
    return json_pack("{so, ss, sI, so, ss, sI, sI, so*}", "name", json_lossy(info->name), "type", type,
                     "size", (json_int_t)info->size, "mode", json_sprintf("%04o", mode & ALLPERMS),
                     "modified", timestamp_of(info->modified).text, "uid", (json_int_t)info->uid, "gid",
                     (json_int_t)info->gid, "target", S_ISLNK(mode) ? json_lossy(info->target) : NULL);
}

static json_t *describe_change(const FileChange *change) {
    static const char *const names[] = {
        [CHANGE_READY] = "ready",   [CHANGE_CREATE] = "create",         [CHANGE_WRITE] = "write",
        [CHANGE_REMOVE] = "remove", [CHANGE_ATTRIBUTES] = "attributes", [CHANGE_OVERFLOW] = "overflow",
    };
    return json_pack("{ss, so}", "event", names[MIN(change->kind, CHANGE_OVERFLOW)], "path",
                     json_lossy(change->path));
}

/* In each streamed response, the head waits for the guest's first reply, so that most failures get their own
 * status. Only that first reply has a timeout. */
static int stream_bytes(Request *request, Call *call, Str content_type, Error *err) {
    Str bytes;
    int more = TRY(call_read(call, &bytes, after(GUEST_REPLY_TIMEOUT), err));
    TRY(respond_begin(request, content_type));
    for (; more; more = TRY(call_read(call, &bytes, NEVER, err)))
        TRY(respond_bytes(request, bytes));
    return 0;
}

int v1_read_file(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    TRY(begin(request, &file, err));
    TRY(guest_record_copy(file.guest, false, &file.target, err));
    TRY(guest_read_file(file.channel, &file.target, &file.call, err));
    return stream_bytes(request, &file.call, STR("application/octet-stream"), err);
}

int v1_read_archive(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    TRY(begin(request, &file, err));
    TRY(guest_record_copy(file.guest, false, &file.target, err));
    TRY(guest_read_archive(file.channel, &file.target, &file.call, err));
    return stream_bytes(request, &file.call, STR("application/x-tar"), err);
}

int v1_list_files(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    TRY(begin(request, &file, err));
    TRY(guest_list(file.channel, &file.target, 1, &file.call, err));
    int more = TRY(guest_list_next(&file.call, &file.info, after(GUEST_REPLY_TIMEOUT), err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (; more; more = TRY(guest_list_next(&file.call, &file.info, NEVER, err)))
        TRY(respond_line(request, describe_file(&file.info)));
    return 0;
}

int v1_watch_files(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    _file_change_ FileChange change = {};
    TRY(begin(request, &file, err));
    TRY(guest_watch(file.channel, &file.target, &file.call, err));
    int more = TRY(guest_watch_next(&file.call, &change, after(GUEST_REPLY_TIMEOUT), err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (; more; more = TRY(guest_watch_next(&file.call, &change, NEVER, err)))
        TRY(respond_line(request, describe_change(&change)));
    return 0;
}

static int query_mode(const Request *request, int *ret, Error *err) {
    _buf_ Buf text = {};
    if (!url_query_get(request->head.target, STR("mode"), &text))
        return 0;
    if (buf_len(&text) < 3 || buf_len(&text) > 4 || strspn(buf_cstr(&text), "01234567") != buf_len(&text))
        return fail(err, -EINVAL, "\"mode\" is not a mode; give octal digits, like 644");
    *ret = (int)strtol(buf_cstr(&text), NULL, 8);
    return 0;
}

int v1_write_file(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    int mode = FILE_MODE_KEEP;
    TRY(query_mode(request, &mode, err));
    TRY(begin(request, &file, err));
    TRY(guest_record_copy(file.guest, true, &file.target, err));
    TRY(guest_write_file(file.channel, &file.target, mode, NULL, &file.call, err));
    TRY(request_pass_body(request, &file.call, err));
    TRY(guest_finish_write(&file.call, &file.info, NEVER, err));
    return respond(request, 200, describe_file(&file.info));
}

int v1_write_archive(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    _buf_ Buf name = {};
    TRY(query_text(request, "name", "", &name, err));
    TRY(begin(request, &file, err));
    TRY(guest_record_copy(file.guest, true, &file.target, err));
    TRY(guest_write_archive(file.channel, &file.target, buf_str(&name), &file.call, err));
    TRY(request_pass_body(request, &file.call, err));
    return guest_finish_write(&file.call, NULL, NEVER, err);
}

int v1_stat_file(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    TRY(begin(request, &file, err));
    TRY(guest_stat(file.channel, &file.target, &file.info, err));
    return respond(request, 200, describe_file(&file.info));
}

int v1_move_file(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    _buf_ Buf to = {};
    TRY(query_text(request, "to", NULL, &to, err));
    TRY(begin(request, &file, err));
    TRY(guest_move(file.channel, &file.target, buf_str(&to), &file.info, err));
    return respond(request, 200, describe_file(&file.info));
}

int v1_make_folder(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    TRY(begin(request, &file, err));
    TRY(guest_mkdir(file.channel, &file.target, &file.info, err));
    return respond(request, 200, describe_file(&file.info));
}

int v1_remove_file(Request *request, Error *err) {
    _file_operation_ FileOperation file = {};
    TRY(begin(request, &file, err));
    return guest_remove(file.channel, &file.target, err);
}
