#include "api/e2b/envd/fields.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "crypto/primitives.h"
#include "http/url.h"

bool envd_is_transfer(const Request *request) {
    return str_equal(url_path(request->head.target), STR("/files"));
}

int envd_user(const Request *request, EnvdUser *ret, Error *err) {
    _buf_ Buf given = {};
    Str basic = http_field(&request->head, STR("Authorization")), name;
    if (envd_is_transfer(request))
        url_query_get(request->head.target, STR("username"), &given);
    else if (str_strip_prefix(&basic, STR("Basic ")) && base64_decode(&given, basic) < 0)
        return fail(err, ERR_UNKNOWN_USER,
                    "the Authorization header is malformed; give Basic with the user's name");
    str_cut(buf_str(&given), ':', &name, &(Str){});
    if (name.len >= sizeof(ret->name) || str_has_control(name))
        return fail(err, ERR_UNKNOWN_USER,
                    "that is not a user's name; name one from the sandbox's /etc/passwd");
    STR_COPY(ret->name, name.len ? name : str_from(guest_default_user(request->guest)));
    return 0;
}

int envd_file_request(const Request *request, Str path, EnvdUser *user, FileRequest *ret, Error *err) {
    TRY(envd_user(request, user, err));
    if (path.len >= PATH_MAX || str_has(path, '\0'))
        return fail(err, -EINVAL, "the path is malformed; give up to %d bytes, with no NUL", PATH_MAX - 1);
    *ret = (FileRequest){path, str_from(user->name), FLAG_FROM_HOME | FLAG_PRIVILEGED, .detailed = true};
    return 0;
}

void envd_add_pair(json_t *object, Str pair) {
    Str key, value;
    str_cut(pair, '=', &key, &value);
    json_auto_t *name = json_sanitized(key);
    json_object_set_new(object, json_string_value(name), json_lossy(value));
}

json_t *envd_describe_metadata(const FileInfo *file) {
    _strv_ Strv pairs = {};
    json_t *metadata = json_object();
    file_info_attributes(file, &pairs);
    for (size_t i = 0; i < pairs.count; i++)
        envd_add_pair(metadata, str_from(pairs.items[i]));
    return metadata;
}

static json_t *describe_permissions(mode_t mode) {
    char text[] = "-rwxrwxrwx";
    text[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12];
    for (int bit = 0; bit < 9; bit++)
        if (!(mode & 1U << bit))
            text[9 - bit] = '-';
    return json_string(text);
}

/* Clients drop an entry that has no type, so a device or a pipe is reported as a file. */
json_t *envd_describe_file(const FileInfo *file) {
    const char *type = S_ISDIR(file->mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(file->mode) ? "FILE_TYPE_SYMLINK"
                                             : "FILE_TYPE_FILE";
    bool is_link = file->target.len > 0;
    return json_pack("{so, so, ss, so, si, so, so, so, ss, so*, so*, so}", "name", json_lossy(file->name),
                     "path", json_lossy(file->path), "type", type, "size",
                     json_sprintf("%" PRIu64, file->size), "mode", (int)(file->mode & ACCESSPERMS),
                     "permissions", describe_permissions(file->mode), "owner", json_lossy(file->owner),
                     "group", json_lossy(file->group), "modifiedTime", timestamp_of(file->modified).text,
                     "symlinkTarget", is_link ? json_lossy(file->target) : NULL, "isSymlink",
                     is_link ? json_true() : NULL, "metadata", envd_describe_metadata(file));
}
