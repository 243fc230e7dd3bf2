#include "api/e2b/envd/filesystem.h"

#include "api/e2b/envd/fields.h"

static Str path_at(const Request *request, const char *key) {
    return str_from(json_text(request->json, key));
}

static int respond_with_file(Request *request, const FileInfo *file) {
    return respond(request, 200, json_pack("{so}", "entry", envd_describe_file(file)));
}

int envd_stat(Request *request, Error *err) {
    _file_info_ FileInfo info = {};
    EnvdUser user;
    FileRequest file;
    TRY(envd_file_request(request, path_at(request, "path"), &user, &file, err));
    TRY(guest_stat(guest_channel(request->guest), &file, &info, err));
    return respond_with_file(request, &info);
}

int envd_make_folder(Request *request, Error *err) {
    _file_info_ FileInfo info = {};
    EnvdUser user;
    FileRequest folder;
    TRY(envd_file_request(request, path_at(request, "path"), &user, &folder, err));
    TRY(guest_mkdir(guest_channel(request->guest), &folder, &info, err));
    return respond_with_file(request, &info);
}

/* An empty path would mean the whole working folder. */
static int require_path(const Request *request, const char *key, Error *err) {
    return path_at(request, key).len ? 0
                                     : fail(err, -EINVAL, "\"%s\" is empty; name a file or a folder", key);
}

int envd_move(Request *request, Error *err) {
    _file_info_ FileInfo info = {};
    EnvdUser user;
    FileRequest source;
    TRY(require_path(request, "source", err));
    TRY(require_path(request, "destination", err));
    TRY(envd_file_request(request, path_at(request, "source"), &user, &source, err));
    TRY(guest_move(guest_channel(request->guest), &source, path_at(request, "destination"), &info, err));
    return respond_with_file(request, &info);
}

int envd_remove(Request *request, Error *err) {
    EnvdUser user;
    FileRequest file;
    TRY(require_path(request, "path", err));
    TRY(envd_file_request(request, path_at(request, "path"), &user, &file, err));
    file.flags |= FLAG_RECURSIVE;
    int r = guest_remove(guest_channel(request->guest), &file, err);
    return r < 0 && r != -ENOENT ? r : respond(request, 200, json_object());
}

/* The reply is one JSON text, but it is sent as the entries arrive, so a listing may have any length. */
int envd_list_folder(Request *request, Error *err) {
    _call_ Call call = {};
    _file_info_ FileInfo info = {};
    _buf_ Buf text = {};
    EnvdUser user;
    FileRequest folder;
    int depth = 1;
    TRY(json_extract(request->json, err, "{s?i}", "depth", &depth));
    TRY(envd_file_request(request, path_at(request, "path"), &user, &folder, err));
    TRY(guest_list(guest_channel(request->guest), &folder, (unsigned)MAX(depth, 1), &call, err));

    /* The head waits for the first entry, so that a missing folder gets its proper status. */
    int more = TRY(guest_list_next(&call, &info, after(GUEST_REPLY_TIMEOUT), err));
    TRY(respond_begin(request, STR("application/json")));
    buf_append(&text, STR("{\"entries\":["));
    while (more) {
        json_auto_t *entry = envd_describe_file(&info);
        json_append(&text, entry);
        TRY(respond_bytes(request, buf_str(&text)));
        buf_clear(&text);
        more = TRY(guest_list_next(&call, &info, after(GUEST_REPLY_TIMEOUT), err));
        buf_append(&text, more ? STR(",") : STR(""));
    }
    buf_append(&text, STR("]}"));
    return respond_bytes(request, buf_str(&text));
}
