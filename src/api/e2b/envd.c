#include "api/e2b/envd.h"

#include <limits.h>

#include "api/e2b/connect.h"
#include "api/router.h"
#include "crypto/primitives.h"
#include "http/url.h"

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"

enum {
    MAX_USER = 256
};

static const Route routes[] = {
    {"POST", PROCESS "Start", envd_start, .flags = ROUTE_STREAMS_BODY},
    {"POST", PROCESS "Connect", envd_attach, .flags = ROUTE_STREAMS_BODY},
    {"POST", PROCESS "List", envd_list_processes},
    {"POST", PROCESS "SendInput", envd_send_input},
    {"POST", PROCESS "StreamInput", envd_stream_input, .flags = ROUTE_STREAMS_BODY},
    {"POST", PROCESS "CloseStdin", envd_close_stdin},
    {"POST", PROCESS "SendSignal", envd_signal},
    {"POST", PROCESS "Update", envd_resize},

    {"POST", FILESYSTEM "Stat", envd_stat},
    {"POST", FILESYSTEM "MakeDir", envd_make_folder},
    {"POST", FILESYSTEM "Move", envd_move},
    {"POST", FILESYSTEM "Remove", envd_remove},
    {"POST", FILESYSTEM "ListDir", envd_list_folder},
    {"POST", FILESYSTEM "WatchDir", envd_watch, .flags = ROUTE_STREAMS_BODY},
    {"POST", FILESYSTEM "CreateWatcher", envd_create_watcher},
    {"POST", FILESYSTEM "GetWatcherEvents", envd_poll_watcher},
    {"POST", FILESYSTEM "RemoveWatcher", envd_remove_watcher},

    {"GET", "/files", envd_download},
    {"POST", "/files", envd_upload, .flags = ROUTE_STREAMS_BODY},
    {},
};

static bool is_transfer(const Request *request) {
    return str_equal(url_path(request->head.target), STR("/files"));
}

int envd_serve(Request *request, Error *err) {
    const Route *route;
    TRY(router_find(request, routes, &route, err));
    return is_transfer(request) ? router_run(request, route, err) : connect_run(request, route, err);
}

int envd_user(const Request *request, Buf *ret, Error *err) {
    _buf_ Buf given = {};
    Str basic = http_field(&request->head, STR("Authorization")), name;
    if (is_transfer(request))
        url_query_get(request->head.target, STR("username"), &given);
    else if (str_strip_prefix(&basic, STR("Basic ")) && base64_decode(&given, basic) < 0)
        return fail(err, ERR_UNKNOWN_USER,
                    "the Authorization header is malformed; give Basic with the user's name");
    str_cut(buf_str(&given), ':', &name, &(Str){});
    if (name.len > MAX_USER || str_has_control(name))
        return fail(err, ERR_UNKNOWN_USER,
                    "that is not a user's name; name one from the sandbox's /etc/passwd");
    buf_append(ret, name.len ? name : str_from(request->sandbox->spec.user));
    return 0;
}

int envd_call_on_file(const Request *request, GuestMessage kind, Str path, uint64_t flags, Str more,
                      Call *call, Error *err) {
    _buf_ Buf user = {}, fields = {};
    TRY(envd_user(request, &user, err));
    if (path.len >= PATH_MAX || str_has(path, '\0'))
        return fail(err, -EINVAL, "the path is malformed; give up to %d bytes, with no NUL", PATH_MAX - 1);
    field_put(&fields, TAG_USER, buf_str(&user));
    field_put(&fields, TAG_PATH, path);
    field_put_uint(&fields, TAG_FLAGS, flags | FLAG_FROM_HOME | FLAG_PRIVILEGED);
    buf_append(&fields, more);
    return call_open(&request->sandbox->machine.channel, kind, buf_str(&fields), call, err);
}

json_t *envd_describe_pairs(Str fields, GuestTag tag) {
    json_t *pairs = json_object();
    for (Str pair, key, value; field_next(&fields, tag, &pair);) {
        str_cut(pair, '=', &key, &value);
        json_auto_t *name = json_sanitized(key);
        json_object_set_new(pairs, json_string_value(name), json_lossy(value));
    }
    return pairs;
}
