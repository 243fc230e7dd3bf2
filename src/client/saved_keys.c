#include "client/saved_keys.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/json.h"

#define FILE_NAME "keys.json"

static char *find_folder(void) {
    const char *config = getenv_nonempty("XDG_CONFIG_HOME"), *home = getenv_nonempty("HOME");
    return config ? xasprintf("%s/airlock", config) : home ? xasprintf("%s/.config/airlock", home) : NULL;
}

static char *name_of(const char *url) {
    Str name = str_from(url);
    str_strip_suffix(&name, STR("/"));
    return str_dup(name);
}

static json_t *load(const char *folder) {
    _free_ char *path = xasprintf("%s/" FILE_NAME, folder);
    _buf_ Buf text = {};
    json_t *keys = NULL;
    if (read_file(AT_FDCWD, path, MIB, &text) == 0)
        json_parse_object(buf_str(&text), &keys, NULL);
    return keys ?: json_object();
}

void saved_key_find(const char *url, Buf *out) {
    _free_ char *folder = find_folder(), *name = name_of(url);
    json_auto_t *keys = folder ? load(folder) : NULL;
    buf_append(out, str_from(json_text(keys, name)));
}

int saved_key_store(const char *url, const char *key, Error *err) {
    _free_ char *folder = find_folder(), *name = name_of(url);
    if (!folder)
        return fail(err, -ENOENT, "there is nowhere to keep the key; set HOME");
    _free_ char *path = xasprintf("%s/" FILE_NAME, folder);
    json_auto_t *keys = load(folder);
    _buf_ Buf text = {};
    if (key)
        json_object_set_new(keys, name, json_string(key));
    else
        json_object_del(keys, name);
    json_object_set_new(keys, "version", json_integer(1));
    json_append(&text, keys);
    int r = make_folders(folder, 0700) ?: write_file_atomically(path, buf_str(&text), 0600);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}
