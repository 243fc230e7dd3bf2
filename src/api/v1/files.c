/* Files pass through as streams, unread. What the agent says about them is checked and made into JSON. */
#include <sys/stat.h>

#include "api/v1/v1.h"
#include "http/url.h"

typedef struct {
    Sandbox *sandbox;
    Call call;
    Buf fields; /* of the request, and then of its result */
} FileCall;

static void file_call_free(FileCall *file) {
    call_close(&file->call);
    sandbox_unref(file->sandbox);
    buf_free(&file->fields);
}
#define _file_call_ _cleanup_(file_call_free)

static int put_parameter(const Request *request, const char *name, const char *fallback, GuestTag tag,
                         Buf *fields, Error *err) {
    _buf_ Buf value = {};
    url_query_get(request->head.target, str_from(name), &value);
    if ((buf_len(&value) == 0 && !fallback) || buf_len(&value) >= PATH_MAX || str_has(buf_str(&value), '\0'))
        return fail(err, -EINVAL, "\"%s\" is missing or malformed; give it in the query", name);
    field_put(fields, tag, buf_len(&value) ? buf_str(&value) : str_from(fallback));
    return 0;
}

static int begin(Request *request, GuestMessage kind, FileCall *file, Error *err) {
    TRY(put_parameter(request, "path", NULL, TAG_PATH, &file->fields, err));
    TRY(request_running_sandbox(request, &file->sandbox, err));
    TRY(put_parameter(request, "user", file->sandbox->spec.user, TAG_USER, &file->fields, err));
    field_put_uint(&file->fields, TAG_FLAGS,
                   (query_flag(request, "recursive") ? FLAG_RECURSIVE : 0) |
                       (query_flag(request, "merge") ? FLAG_MERGE : 0));
    TRY(call_open(&file->sandbox->machine.channel, kind, buf_str(&file->fields), &file->call, err));
    buf_clear(&file->fields);
    return 0;
}

static json_t *number_at(Str fields, GuestTag tag) {
    return json_integer((json_int_t)(field_uint(fields, tag) & INT64_MAX));
}

static json_t *describe_file(Str fields) {
    mode_t mode = (mode_t)field_uint(fields, TAG_MODE);
    const char *type = S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "other";
    return json_pack("{so, ss, so, so, ss, so, so, so*}", "name", json_lossy(field_get(fields, TAG_NAME)),
                     "type", type, "size", number_at(fields, TAG_SIZE), "mode",
                     json_sprintf("%04o", mode & ALLPERMS), "modified",
                     timestamp_of(field_uint(fields, TAG_TIME)).text, "uid", number_at(fields, TAG_UID),
                     "gid", number_at(fields, TAG_GID), "target",
                     S_ISLNK(mode) ? json_lossy(field_get(fields, TAG_TARGET)) : NULL);
}

static json_t *describe_change(Str fields) {
    static const char *const names[] = {
        [CHANGE_READY] = "ready",   [CHANGE_CREATE] = "create",         [CHANGE_WRITE] = "write",
        [CHANGE_REMOVE] = "remove", [CHANGE_ATTRIBUTES] = "attributes", [CHANGE_OVERFLOW] = "overflow",
    };
    return json_pack("{ss, so}", "event", names[MIN(field_uint(fields, TAG_CHANGE), CHANGE_OVERFLOW)], "path",
                     json_lossy(field_get(fields, TAG_PATH)));
}

/* With `describe`, as JSON Lines. The head waits for the agent, so that most failures get their status. */
static int pass_answer(Request *request, GuestMessage kind, Str content_type, json_t *(*describe)(Str),
                       Error *err) {
    _file_call_ FileCall file = {};
    TRY(begin(request, kind, &file, err));
    for (usec_t deadline = after(GUEST_REPLY_TIMEOUT);; deadline = NEVER) {
        MuxMessage message;
        TRY(call_receive(&file.call, &message, deadline, err));
        if (!request->streaming)
            TRY(respond_begin(request, content_type));
        if (message.kind == MSG_DONE)
            return 0;
        if (message.kind != (describe ? MSG_ENTRY : MSG_DATA) || message.payload.len == 0)
            return call_protocol_error(err);
        TRY(describe ? respond_line(request, describe(message.payload))
                     : respond_bytes(request, message.payload));
    }
}

int v1_read_file(Request *request, Error *err) {
    return pass_answer(request, REQ_READ, STR("application/octet-stream"), NULL, err);
}

int v1_read_archive(Request *request, Error *err) {
    return pass_answer(request, REQ_PACK, STR("application/x-tar"), NULL, err);
}

int v1_list_files(Request *request, Error *err) {
    return pass_answer(request, REQ_LIST, STR(JSON_LINES), describe_file, err);
}

int v1_watch_files(Request *request, Error *err) {
    return pass_answer(request, REQ_WATCH, STR(JSON_LINES), describe_change, err);
}

static int put_mode(const Request *request, Buf *fields, Error *err) {
    _buf_ Buf text = {};
    if (!url_query_get(request->head.target, STR("mode"), &text))
        return 0;
    if (buf_len(&text) < 3 || buf_len(&text) > 4 || strspn(buf_cstr(&text), "01234567") != buf_len(&text))
        return fail(err, -EINVAL, "\"mode\" is not a mode; give octal digits, like 644");
    field_put_uint(fields, TAG_MODE, strtoul(buf_cstr(&text), NULL, 8));
    return 0;
}

int v1_write_file(Request *request, Error *err) {
    _file_call_ FileCall file = {};
    TRY(put_mode(request, &file.fields, err));
    TRY(begin(request, REQ_WRITE, &file, err));
    TRY(request_pass_body(request, &file.call, &file.fields, err));
    return respond(request, 200, describe_file(buf_str(&file.fields)));
}

int v1_write_archive(Request *request, Error *err) {
    _file_call_ FileCall file = {};
    TRY(put_parameter(request, "name", "", TAG_NAME, &file.fields, err));
    TRY(begin(request, REQ_UNPACK, &file, err));
    return request_pass_body(request, &file.call, NULL, err);
}

static int answer_with_file(Request *request, GuestMessage kind, Error *err) {
    _file_call_ FileCall file = {};
    if (kind == REQ_MOVE)
        TRY(put_parameter(request, "to", NULL, TAG_TARGET, &file.fields, err));
    TRY(begin(request, kind, &file, err));
    TRY(call_finish(&file.call, &file.fields, after(GUEST_REPLY_TIMEOUT), err));
    return respond(request, 200, describe_file(buf_str(&file.fields)));
}

int v1_stat_file(Request *request, Error *err) {
    return answer_with_file(request, REQ_STAT, err);
}

int v1_move_file(Request *request, Error *err) {
    return answer_with_file(request, REQ_MOVE, err);
}

int v1_make_folder(Request *request, Error *err) {
    return answer_with_file(request, REQ_MKDIR, err);
}

int v1_remove_file(Request *request, Error *err) {
    _file_call_ FileCall file = {};
    TRY(begin(request, REQ_REMOVE, &file, err));
    return call_finish(&file.call, NULL, NEVER, err);
}
