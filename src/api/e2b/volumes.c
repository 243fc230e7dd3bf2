#include "api/e2b/volumes.h"

#include <limits.h>
#include <sys/stat.h>

#include "api/e2b/conventions.h"
#include "api/router.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "http/url.h"
#include "service/volumes.h"

enum {
    MAX_DEPTH = 64,
    MAX_LISTING = 16 * MIB,
};

static int respond_with_token(Request *request, unsigned status, const char *name, Error *err) {
    _buf_ Buf token = {};
    TRY(service_issue_volume_token(&request->caller, name, &token, err));
    return respond(request, status,
                   json_pack("{ss, ss, ss}", "volumeID", name, "name", name, "token", buf_cstr(&token)));
}

int e2b_create_volume(Request *request, Error *err) {
    json_auto_t *volume = NULL;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("name"), err));
    json_auto_t *settings = json_pack("{ss}", "name", json_text(request->json, "name"));
    TRY(service_create_volume(&request->caller, settings, &volume, err));
    return respond_with_token(request, 201, json_text(volume, "name"), err);
}

int e2b_list_volumes(Request *request, Error *err) {
    json_auto_t *volumes = NULL;
    TRY(service_list_volumes(&request->caller, &volumes, err));
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const char *name = json_text(json_array_get(volumes, i), "name");
        json_array_append_new(list, json_pack("{ss, ss}", "volumeID", name, "name", name));
    }
    return respond(request, 200, list);
}

int e2b_get_volume(Request *request, Error *err) {
    return respond_with_token(request, 200, request_id(request), err);
}

int e2b_remove_volume(Request *request, Error *err) {
    return service_remove_volume(&request->caller, request_id(request), err);
}

int e2b_parse_mounts(const Caller *caller, json_t *mounts, json_t **ret, Error *err) {
    json_auto_t *volumes = json_array();
    if (mounts && !json_is_array(mounts))
        return fail(err, -EINVAL, "\"volumeMounts\" is malformed; give a list of names and paths");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *name, *path;
        TRY(json_extract(json_array_get(mounts, i), err, "{ss, ss}", "name", &name, "path", &path));
        TRY(e2b_check_fields(json_array_get(mounts, i), E2B_FIELDS("name", "path"), err));
        TRY(e2b_advise(caller_require_volume(caller, name, false, err),
                       "get a key that does with `airlock e2b env --volume NAME`", err));
        json_array_append_new(volumes, json_pack("{ss, ss, sb}", "name", name, "path", path, "read_only",
                                                 caller_require_volume(caller, name, true, NULL) < 0));
    }
    *ret = TAKE(volumes);
    return 0;
}

typedef struct {
    VolumeAccess *access;
    char *path;
    VolumeFileRequest target;
    Call call;
    FileInfo info;
} ContentCall;

static void content_call_free(ContentCall *content) {
    call_close(&content->call);
    volume_access_close(content->access);
    file_info_free(&content->info);
    free(content->path);
}
#define _content_call_ _cleanup_(content_call_free)

static int authenticate(Request *request, Error *err) {
    Str scheme, token;
    Caller caller;
    if (!str_cut(http_field(&request->head, STR(VOLUME_TOKEN_FIELD)), ' ', &scheme, &token) ||
        !str_equal_nocase(scheme, STR("Bearer")))
        token = STR("");
    TRY(service_authenticate_volume_token(request->service, request_id(request), str_trim(token), &caller,
                                          err));
    caller_free(&request->caller);
    request->caller = caller;
    return caller.key ? request_count_connection(request, caller.tenant, caller_key_id(&caller), err) : 0;
}

static int take_number(const Request *request, const char *name, uint64_t most, uint64_t *ret, Error *err) {
    const json_t *given = json_object_get(request->json, name);
    TRY(query_number(request, name, ret, err));
    if (given && !json_is_null(given))
        *ret = json_is_integer(given) && json_integer_value(given) >= 0 ? (uint64_t)json_integer_value(given)
                                                                        : most + 1;
    return *ret == NOT_GIVEN || *ret <= most
               ? 0
               : fail(err, -EINVAL, "\"%s\" is out of range; give 0 to %ju", name, (uintmax_t)most);
}

static int parse_target(const Request *request, ContentCall *content, Error *err) {
    _buf_ Buf path = {}, force = {};
    url_query_get(request->head.target, STR("path"), &path);
    url_query_get(request->head.target, STR("force"), &force);
    if (buf_len(&path) == 0 || buf_len(&path) >= PATH_MAX || str_has(buf_str(&path), '\0'))
        return fail(err, -EINVAL, "\"path\" is missing or malformed; give it in the query");
    _free_ char *clean = path_clean(buf_str(&path));
    content->path = xasprintf("/%s", clean);

    VolumeFileRequest *target = &content->target;
    *target = (VolumeFileRequest){.path = str_from(content->path),
                                  .uid = NOT_GIVEN,
                                  .gid = NOT_GIVEN,
                                  .mode = NOT_GIVEN,
                                  .depth = 1,
                                  .force = str_equal_nocase(buf_str(&force), STR("true"))};
    TRY(take_number(request, "uid", UINT32_MAX - 1, &target->uid, err));
    TRY(take_number(request, "gid", UINT32_MAX - 1, &target->gid, err));
    TRY(take_number(request, "mode", ALLPERMS, &target->mode, err));
    TRY(query_number(request, "depth", &target->depth, err));
    return target->depth <= MAX_DEPTH
               ? 0
               : fail(err, -EINVAL, "\"depth\" is out of range; give up to %d", MAX_DEPTH);
}

/* The body is read only once the token has been checked. */
static int begin(Request *request, GuestMessage kind, ContentCall *content, Error *err) {
    bool writes = kind != REQ_VOLUME_STAT && kind != REQ_VOLUME_LIST && kind != REQ_VOLUME_READ;
    _buf_ Buf body = {};
    TRY(authenticate(request, err));
    TRY(kind == REQ_VOLUME_WRITE ? 0 : router_read_json_text(request, &body, err));
    TRY(buf_len(&body) > 0 ? json_parse_object(buf_str(&body), &request->json, err) : 0);
    TRY(parse_target(request, content, err));
    TRY(service_open_volume(&request->caller, request_id(request), writes, &content->access, err));
    content->target.root = volume_access_root(content->access);
    return guest_open_volume_file(volume_access_channel(content->access), kind, &content->target,
                                  &content->call, err);
}

static json_t *describe_entry(const FileInfo *info) {
    mode_t mode = info->mode;
    const char *type = S_ISREG(mode)   ? "file"
                       : S_ISDIR(mode) ? "directory"
                       : S_ISLNK(mode) ? "symlink"
                                       : "unknown";
    return json_pack("{so, ss, so, sI, si, sI, sI, ss, ss, ss, so*}", "name", json_lossy(info->name), "type",
                     type, "path", json_lossy(info->path), "size", (json_int_t)info->size, "mode",
                     (int)(mode & ALLPERMS), "uid", (json_int_t)info->uid, "gid", (json_int_t)info->gid,
                     "atime", timestamp_of(file_info_accessed(info)).text, "mtime",
                     timestamp_of(info->modified).text, "ctime", timestamp_of(file_info_changed(info)).text,
                     "target", S_ISLNK(mode) ? json_lossy(info->target) : NULL);
}

/* For the requests that end with one reply. A change is answered only once it is committed. */
static int perform(Request *request, GuestMessage kind, unsigned status, Error *err) {
    _content_call_ ContentCall content = {};
    TRY(begin(request, kind, &content, err));
    TRY(kind == REQ_VOLUME_WRITE ? request_pass_body(request, &content.call, err) : 0);
    TRY(guest_finish_write(&content.call, &content.info,
                           kind == REQ_VOLUME_STAT ? after(GUEST_REPLY_TIMEOUT) : NEVER, err));
    call_close(&content.call);
    TRY(volume_access_finish(content.access, err));
    return status == 204 ? 0 : respond(request, status, describe_entry(&content.info));
}

int e2b_stat_in_volume(Request *request, Error *err) {
    return perform(request, REQ_VOLUME_STAT, 200, err);
}

int e2b_change_in_volume(Request *request, Error *err) {
    return perform(request, REQ_VOLUME_CHANGE, 200, err);
}

int e2b_remove_in_volume(Request *request, Error *err) {
    return perform(request, REQ_VOLUME_REMOVE, 204, err);
}

int e2b_mkdir_in_volume(Request *request, Error *err) {
    return perform(request, REQ_VOLUME_MKDIR, 201, err);
}

int e2b_write_in_volume(Request *request, Error *err) {
    return perform(request, REQ_VOLUME_WRITE, 201, err);
}

int e2b_list_in_volume(Request *request, Error *err) {
    _content_call_ ContentCall content = {};
    json_auto_t *entries = json_array();
    TRY(begin(request, REQ_VOLUME_LIST, &content, err));
    usec_t deadline = after(GUEST_REPLY_TIMEOUT);
    for (size_t size = 0; TRY(guest_list_next(&content.call, &content.info, deadline, err));) {
        size += MAX(buf_len(&content.info.storage), 256);
        if (size > MAX_LISTING)
            return fail(err, -E2BIG,
                        "the listing is too long; ask for less depth, or list the folder in a sandbox");
        json_array_append_new(entries, describe_entry(&content.info));
    }
    return respond(request, 200, TAKE(entries));
}

/* Clients recognise an empty file by a Content-Length of 0, which a streamed response lacks. */
int e2b_read_in_volume(Request *request, Error *err) {
    _content_call_ ContentCall content = {};
    Str piece;
    TRY(begin(request, REQ_VOLUME_READ, &content, err));
    int more = TRY(call_read(&content.call, &piece, after(GUEST_REPLY_TIMEOUT), err));
    TRY(more ? respond_begin(request, STR("application/octet-stream")) : respond(request, 200, NULL));
    for (; more; more = TRY(call_read(&content.call, &piece, NEVER, err)))
        TRY(respond_bytes(request, piece));
    return 0;
}
