#include "store/backups.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "store/collector.h"
#include "store/layout.h"

#define RETRY_TIME (1 * MINUTE)

bool is_backup_id(const char *text) {
    return strlen(text) == BACKUP_ID_LENGTH && text[strspn(text, "0123456789abcdef")] == '\0';
}

Folder backup_folder(const char *id) {
    return folder_at(STATE_BACKUPS "/%s", id);
}

Folder backup_staging_folder(const char *id) {
    return folder_at(STATE_DRAFTS "/backup-%s", id);
}

/* Root calls this in a folder of the server's, so it must follow no link. */
int take_over_request(Error *err) {
    _close_ int file = open_at(AT_FDCWD, TAKE_OVER_REQUEST, O_WRONLY | O_CREAT | O_EXCL, 0600);
    int r = file < 0 && file != -EEXIST ? file : sync_path(HOME_STATE);
    return r < 0 ? fail_code(err, r, "cannot write %s/" TAKE_OVER_REQUEST, home_path()) : 0;
}

bool take_over_is_requested(void) {
    return path_exists(TAKE_OVER_REQUEST);
}

int take_over_withdraw(Error *err) {
    return unlink(TAKE_OVER_REQUEST) < 0 ? fail_errno(err, "cannot remove %s/" TAKE_OVER_REQUEST, home_path())
                                         : 0;
}

static usec_t time_in(const json_t *manifest, const char *key) {
    return (usec_t)json_integer_value(json_object_get(manifest, key));
}

/* Fills an array with the manifests, each with its "id", oldest first. */
static int read_all_now(void *manifests) {
    _strv_ Strv ids = {};
    int r = list_folder(AT_FDCWD, STATE_BACKUPS, &ids);
    FOR_EACH_OF(id, ids.items, ids.count) {
        const Folder folder = backup_folder(*id);
        _close_ int file = part_open_readonly(&folder, PART_SAVE);
        if (!is_backup_id(*id) || file == -ENOENT)
            continue;
        json_t *manifest = save_read_manifest(file) ?: json_object();
        json_object_set_new(manifest, "id", json_string(*id));
        size_t place = json_array_size(manifests);
        while (place > 0 &&
               time_in(json_array_get(manifests, place - 1), "created") > time_in(manifest, "created"))
            place--;
        json_array_insert_new(manifests, place, manifest);
    }
    return r == -ENOENT ? 0 : r;
}

static json_t *describe(const json_t *manifest) {
    const char *id = json_text(manifest, "id");
    usec_t created = time_in(manifest, "created"), expires = time_in(manifest, "expires");
    if (!created)
        return json_pack("{ss, sb}", "id", id, "damaged", true);
    return json_pack("{ss, ss, ss?, sO*}", "id", id, "created", timestamp_of(created).text, "expires",
                     expires ? timestamp_of(expires).text : NULL, "bytes",
                     json_object_get(manifest, "bytes"));
}

int backups_list(json_t **ret, Error *err) {
    json_auto_t *manifests = json_array();
    int r = fiber_offload(read_all_now, manifests);
    if (r < 0)
        return fail_code(err, r, "cannot read %s/" STATE_BACKUPS, home_path());
    *ret = json_array();
    for (size_t i = 0; i < json_array_size(manifests); i++)
        json_array_append_new(*ret, describe(json_array_get(manifests, i)));
    return 0;
}

int backup_forget(const char *id, Error *err) {
    const Folder folder = backup_folder(is_backup_id(id) ? id : "");
    if (!is_backup_id(id) || !path_exists(folder.path))
        return fail(err, -ENOENT, "there is no backup \"%.100s\"; `airlock backups` lists them", id);
    TRY(folder_remove(&folder, err));
    collector_request();
    return 0;
}

usec_t backups_expire(usec_t now) {
    json_auto_t *manifests = json_array();
    usec_t next = fiber_offload(read_all_now, manifests) < 0 ? now + RETRY_TIME : NEVER;
    for (size_t i = 0; i < json_array_size(manifests); i++) {
        const json_t *manifest = json_array_get(manifests, i);
        usec_t expires = time_in(manifest, "expires") ?: NEVER;
        if (expires > now)
            next = MIN(next, expires);
        else if (backup_forget(json_text(manifest, "id"), NULL) < 0)
            next = MIN(next, now + RETRY_TIME);
        else
            log_line("the backup %s has expired, and is forgotten", json_text(manifest, "id"));
    }
    return next;
}
