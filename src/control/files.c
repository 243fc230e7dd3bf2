#include "control/files.h"

#include "control/control.h"
#include "protocol/file_list.h"
#include "store/save.h"

enum {
    MAX_FILES = 4096
};

/* A save that is damaged keeps no objects, and is reported to whoever uses it. */
static uint64_t describe_save(json_t *entry, Str content) {
    _save_ Save save = SAVE_CLOSED;
    json_t *objects = json_array();
    uint64_t size = 0;
    if (save_parse(content, &save, NULL) == 0) {
        ARRAY_FOR_EACH(use, &save.objects) {
            char name[2 * OBJECT_ID_SIZE + 1];
            hex_encode((Str){(const char *)use->id.bytes, OBJECT_ID_SIZE}, name);
            json_array_append_new(objects, json_string(name));
            size += use->size;
        }
    }
    json_object_update_new(
        entry, json_pack("{so, ss}", "objects", objects, "committed", json_text(save.manifest, "created")));
    return size;
}

int files_check(json_t *list, Str bytes, uint64_t *ret_size, Error *err) {
    uint64_t size = 0, length = 0;
    if (!json_is_array(list) || json_array_size(list) > MAX_FILES)
        return fail(err, -EBADMSG, "a node sent a malformed list of files; upgrade it");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        Str content;
        TRY(file_list_read(entry, bytes, &content, err));
        if ((length += content.len) > bytes.len)
            return fail(err, -EBADMSG, "a node sent files that overlap; upgrade it");
        json_object_del(entry, "objects");
        if (is_shared_save_name(str_from(json_text(entry, "name"))))
            size += describe_save(entry, content);
    }
    if (ret_size)
        *ret_size = size;
    return 0;
}

static json_t *new_list(PeerMessage *message, const char *key) {
    json_t *list = json_array();
    message->body = message->body ?: json_object();
    json_object_set_new(message->body, key, list);
    return list;
}

void files_put_rows(const json_t *rows, PeerMessage *message) {
    json_t *list = new_list(message, "files");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (json_object_get(row, "content"))
            file_list_add(list, &message->bytes, json_text(row, "name"),
                          json_str(json_object_get(row, "content")));
    }
}

int files_put_volumes(Service *service, const char *id, PeerMessage *message, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(
        service, &rows, err,
        "SELECT v.name AS volume, v.id, v.size, f.content FROM mounts m JOIN volumes v ON v.id = m.volume "
        "JOIN files f ON f.folder = 'volumes/' || v.id AND f.name = 'save' WHERE m.sandbox = $1",
        "[s]", id));
    json_t *list = new_list(message, "volumes");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i),
               *entry =
                   file_list_add(list, &message->bytes, "save", json_str(json_object_get(row, "content")));
        json_object_del(row, "content");
        json_object_update(entry, row);
    }
    return 0;
}
