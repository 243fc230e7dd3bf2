/* envd's calls about files, but for their contents and for watches. */
#include <inttypes.h>
#include <sys/stat.h>

#include "api/e2b/envd.h"

static json_t *describe_permissions(mode_t mode) {
    char text[] = "-rwxrwxrwx";
    text[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12];
    for (int bit = 0; bit < 9; bit++)
        if (!(mode & 1U << bit))
            text[9 - bit] = '-';
    return json_string(text);
}

/* Clients drop an entry that has no type, so a device or a pipe is a file. */
json_t *envd_describe_entry(Str fields) {
    mode_t mode = (mode_t)field_uint(fields, TAG_MODE);
    Str target = field_get(fields, TAG_TARGET);
    const char *type = S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
                                       : "FILE_TYPE_FILE";
    return json_pack("{so, so, ss, so, si, so, so, so, ss, so*, so*, so}", "name",
                     json_lossy(field_get(fields, TAG_NAME)), "path", json_lossy(field_get(fields, TAG_PATH)),
                     "type", type, "size", json_sprintf("%" PRIu64, field_uint(fields, TAG_SIZE) & INT64_MAX),
                     "mode", (int)(mode & ACCESSPERMS), "permissions", describe_permissions(mode), "owner",
                     json_lossy(field_get(fields, TAG_USER)), "group",
                     json_lossy(field_get(fields, TAG_GROUP)), "modifiedTime",
                     timestamp_of(field_uint(fields, TAG_TIME)).text, "symlinkTarget",
                     target.len ? json_lossy(target) : NULL, "isSymlink", target.len ? json_true() : NULL,
                     "metadata", envd_describe_pairs(fields, TAG_METADATA));
}

static Str path_at(const Request *request, const char *key) {
    return str_from(json_text(request->json, key));
}

static int answer_with_entry(Request *request, GuestMessage kind, Str path, Str more, Error *err) {
    _call_ Call call = {};
    _buf_ Buf entry = {};
    TRY(envd_call_on_file(request, kind, path, 0, more, &call, err));
    TRY(call_finish(&call, &entry, after(GUEST_REPLY_TIMEOUT), err));
    return respond(request, 200, json_pack("{so}", "entry", envd_describe_entry(buf_str(&entry))));
}

int envd_stat(Request *request, Error *err) {
    return answer_with_entry(request, REQ_STAT_DETAILED, path_at(request, "path"), STR(""), err);
}

int envd_make_folder(Request *request, Error *err) {
    return answer_with_entry(request, REQ_MKDIR_EXCLUSIVE, path_at(request, "path"), STR(""), err);
}

/* An empty path would be the whole working folder. */
static int require_path(const Request *request, const char *key, Error *err) {
    return path_at(request, key).len ? 0
                                     : fail(err, -EINVAL, "\"%s\" is empty; name a file or a folder", key);
}

int envd_move(Request *request, Error *err) {
    _buf_ Buf more = {};
    TRY(require_path(request, "source", err));
    TRY(require_path(request, "destination", err));
    field_put(&more, TAG_TARGET, path_at(request, "destination"));
    return answer_with_entry(request, REQ_MOVE_WITH_PARENTS, path_at(request, "source"), buf_str(&more), err);
}

int envd_remove(Request *request, Error *err) {
    _call_ Call call = {};
    TRY(require_path(request, "path", err));
    TRY(envd_call_on_file(request, REQ_REMOVE, path_at(request, "path"), FLAG_RECURSIVE, STR(""), &call,
                          err));
    int r = call_finish(&call, NULL, NEVER, err);
    return r < 0 && r != -ENOENT ? r : respond(request, 200, json_object());
}

/* One JSON text, written as the entries come, so that a listing may have any length. */
int envd_list_folder(Request *request, Error *err) {
    _call_ Call call = {};
    _buf_ Buf more = {}, text = {};
    int depth = 1;
    TRY(json_extract(request->json, err, "{s?i}", "depth", &depth));
    field_put_uint(&more, TAG_SIZE, (uint64_t)MAX(depth, 1));
    TRY(envd_call_on_file(request, REQ_LIST_DETAILED, path_at(request, "path"), 0, buf_str(&more), &call,
                          err));
    for (MuxMessage message;; buf_clear(&text)) {
        TRY(call_receive(&call, &message, after(GUEST_REPLY_TIMEOUT), err));
        if (message.kind != MSG_ENTRY && message.kind != MSG_DONE)
            return call_protocol_error(err);
        buf_printf(&text, "%s",
                   !request->streaming         ? "{\"entries\":["
                   : message.kind == MSG_ENTRY ? ","
                                               : "");
        TRY(request->streaming ? 0 : respond_begin(request, STR("application/json")));
        if (message.kind == MSG_DONE)
            break;
        json_auto_t *entry = envd_describe_entry(message.payload);
        json_append(&text, entry);
        TRY(respond_bytes(request, buf_str(&text)));
    }
    buf_append(&text, STR("]}"));
    return respond_bytes(request, buf_str(&text));
}
