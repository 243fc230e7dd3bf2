#include "store/volumes.h"

#include <stdio.h>

#include "async/fiber.h"
#include "base/fs.h"
#include "crypto/token.h"
#include "store/collector.h"
#include "store/layout.h"
#include "store/snapshot_cache.h"

#define RECORD "volume.json"

enum {
    RECORD_VERSION = 1,
    MAX_RECORD = 4 * KIB,
};

static Folder folder_of(const char *tenant, const char *name) {
    return folder_at(STATE_VOLUMES "/%s/%s", tenant, name);
}

static Folder cache_name(const Volume *volume) {
    return folder_at("volume-%s", volume->id);
}

Volume volume_new(const char *tenant, const char *name, uint64_t size) {
    Volume volume = {.size = size, .created = timestamp_now(), .secret = token_secret_new()};
    STR_COPY(volume.tenant, str_from(tenant));
    STR_COPY(volume.name, str_from(name));
    STR_COPY(volume.id, str_from(random_hex(VOLUME_ID_SIZE / 2).text));
    return volume;
}

int no_such_volume(const char *name, Error *err) {
    return fail(err, -ENOENT,
                "there is no volume \"%.100s\"; `airlock volume ls` lists them, and `airlock volume create` "
                "makes one",
                name);
}

static bool parse_record(json_t *record, Volume *volume) {
    const char *id, *created, *secret;
    json_int_t size;
    if (json_extract(record, NULL, "{ss, sI, ss, ss}", "id", &id, "size", &size, "created", &created,
                     "secret", &secret) < 0)
        return false;
    volume->size = (uint64_t)size;
    return size > 0 && *secret && str_is_word(str_from(id), "") && STR_COPY(volume->id, str_from(id)) &&
           STR_COPY(volume->created.text, str_from(created)) &&
           STR_COPY(volume->secret.text, str_from(secret));
}

int volume_find(const char *tenant, const char *name, Volume *ret, Error *err) {
    Folder folder = folder_of(tenant, name);
    if (volume_name_check(str_from(name), NULL) < 0 || !path_exists(folder.path))
        return no_such_volume(name, err);

    _buf_ Buf text = {};
    json_auto_t *record = NULL;
    Volume volume = {};
    int r = read_file(AT_FDCWD, folder_at("%s/" RECORD, folder.path).path, MAX_RECORD, &text);
    if (r < 0 && r != -ENOENT && r != -EFBIG)
        return fail_code(err, r, "cannot read %s/%s/" RECORD, home_path(), folder.path);
    json_parse_object(buf_str(&text), &record, NULL);
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    if (version > RECORD_VERSION)
        return fail(err, -EPROTO, "the volume %s was made by a newer Airlock; upgrade this one", name);
    if (version != RECORD_VERSION || !parse_record(record, &volume))
        return fail(
            err, ERR_DAMAGED,
            "the record of the volume %s is damaged; restore %s/%s from a backup, or remove the volume", name,
            home_path(), folder.path);
    STR_COPY(volume.tenant, str_from(tenant));
    STR_COPY(volume.name, str_from(name));
    *ret = volume;
    return 0;
}

int volume_open_save(const Volume *volume, Save *ret, Error *err) {
    Folder folder = folder_of(volume->tenant, volume->name), name = folder_at("the volume %s", volume->name);
    return save_open(part_open_readonly(&folder, PART_SAVE), name.path, ret, err);
}

void volumes_list_tenants(Strv *tenants) {
    list_folder(AT_FDCWD, STATE_VOLUMES, tenants);
}

void volumes_list_names(const char *tenant, Strv *names) {
    list_folder(AT_FDCWD, folder_of(tenant, "").path, names);
}

typedef struct {
    Folder file;
    Str text;
} RecordJob;

static int write_record(void *argument) {
    const RecordJob *job = argument;
    return write_file_atomically(job->file.path, job->text, 0600);
}

int volume_add(const Volume *volume, const Folder *draft, Error *err) {
    json_auto_t *record =
        json_pack("{si, ss, sI, ss, ss}", "version", RECORD_VERSION, "id", volume->id, "size",
                  (json_int_t)volume->size, "created", volume->created.text, "secret", volume->secret.text);
    _buf_ Buf text = {};
    json_append(&text, record);
    int r = fiber_offload(write_record, &(RecordJob){folder_at("%s/" RECORD, draft->path), buf_str(&text)});
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", home_path());
    Folder folder = folder_of(volume->tenant, volume->name);
    return folder_commit(draft, &folder, err);
}

/* The rename is on the event loop, so that no removal or open can come between the check and it. */
int volume_commit(const Volume *volume, const Folder *draft, Error *err) {
    Folder folder = folder_of(volume->tenant, volume->name);
    Volume found = {};
    TRY(volume_find(volume->tenant, volume->name, &found, err));
    if (!str_equal(str_from(found.id), str_from(volume->id)))
        return no_such_volume(volume->name, err);
    if (rename(part_path(draft, PART_SAVE).path, part_path(&folder, PART_SAVE).path) < 0)
        return fail_errno(err, "cannot write %s/%s", home_path(), folder.path);
    TRY(folder_flush(&folder, err));
    collector_request();
    return 0;
}

int volume_remove(const char *tenant, const char *name, Error *err) {
    Folder folder = folder_of(tenant, name), parent = folder_at(STATE_VOLUMES "/%s", tenant), draft = {};
    Volume volume = {};
    int r = volume_find(tenant, name, &volume, err);
    TRY(r == ERR_DAMAGED ? 0 : r);
    TRY(folder_move_to_drafts(&folder, &draft, err));
    folder_flush(&parent, NULL);
    draft_discard(&draft);
    snapshot_cache_remove(cache_name(&volume).path);
    collector_request();
    return 0;
}

void volume_cache_put(const Volume *volume, const Folder *snapshot, uint64_t limit) {
    _files_ Files files = FILES_CLOSED;
    _draft_ Folder copy = {};
    Volume found;
    if (files_open(snapshot, &files, NULL) < 0 || work_draft_new(&copy, NULL) < 0 ||
        snapshot_share(&files, &copy, NULL) < 0)
        return;
    snapshot_cache_put(cache_name(volume).path, &copy, limit);
    if (volume_find(volume->tenant, volume->name, &found, NULL) == -ENOENT) /* it was removed meanwhile */
        snapshot_cache_remove(cache_name(volume).path);
}

void volume_cache_open(const Volume *volume, Files *ret) {
    snapshot_cache_open(cache_name(volume).path, ret);
}
