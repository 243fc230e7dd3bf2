#include "protocol/file_list.h"

enum {
    MAX_CHECKPOINT_ID = 32
};

json_t *file_list_add(json_t *list, Buf *bytes, const char *name, Str content) {
    json_t *entry = json_pack("{ss, sI, sI}", "name", name, "at", (json_int_t)buf_len(bytes), "length",
                              (json_int_t)content.len);
    buf_append(bytes, content);
    json_array_append_new(list, entry);
    return entry;
}

static bool is_among(Str name, const char *const *names) {
    while (*names && !str_equal(name, str_from(*names)))
        names++;
    return *names;
}

bool is_shared_save_name(Str name) {
    if (str_strip_prefix(&name, STR("checkpoints/")))
        return str_is_word(name, "") && name.len <= MAX_CHECKPOINT_ID;
    return is_among(name, ARGV("save", "image-save", "ahead"));
}

bool is_shared_file_name(Str name) {
    return is_shared_save_name(name) || is_among(name, ARGV("sandbox.json", "names", "cookies", "channel"));
}

int file_list_read(const json_t *entry, Str bytes, Str *ret, Error *err) {
    uint64_t at = json_u64(entry, "at"), length = json_u64(entry, "length");
    if (!is_shared_file_name(json_str(json_object_get(entry, "name"))) || at > bytes.len ||
        length > bytes.len - at)
        return fail(err, -EBADMSG, "a machine of the fleet sent a malformed list of files; upgrade it");
    *ret = str_head(str_skip(bytes, at), length);
    return 0;
}
