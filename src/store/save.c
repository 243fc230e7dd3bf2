#include "store/save.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/save_v1.h"

#define MAGIC "airlock-save "
#define FIRST_LINE MAGIC "02\n"

enum {
    MAX_FILE = 64 * MIB, /* three million objects */
    MAX_MAP_ATTEMPTS = 3,
};

static const char *const size_names[] = {
    [SAVE_DISK] = "disk", [SAVE_STATE] = "state", [SAVE_MEMORY] = "memory"};

int save_read_version(int file) {
    char line[sizeof(FIRST_LINE) - 1];
    TRY(read_all_at(file, line, sizeof(line), 0));
    Str text = {line, sizeof(line)};
    if (str_equal(text, STR(SAVE_V1_FIRST_LINE)))
        return 1;
    if (str_equal(text, STR(FIRST_LINE)))
        return 2;
    return str_number_after(text, STR(MAGIC)) > 2 ? -EPROTO : -ENODATA;
}

/* `manifest` points into `bytes`. Fails with -ENODATA if they are damaged. */
static int parse_whole(Str bytes, Str *manifest, ObjectUses *objects) {
    uint8_t checksum[SHA256_SIZE];
    if (bytes.len > MAX_FILE || bytes.len < strlen(FIRST_LINE) + sizeof(checksum) ||
        memcmp(bytes.ptr, FIRST_LINE, strlen(FIRST_LINE)) != 0)
        return -ENODATA;
    Str covered = str_head(bytes, bytes.len - sizeof(checksum));
    sha256_raw(covered, checksum);
    if (memcmp(checksum, covered.ptr + covered.len, sizeof(checksum)) != 0)
        return -ENODATA;

    Reader reader = {.rest = str_skip(covered, strlen(FIRST_LINE))};
    *manifest = read_blob(&reader);
    do {
        ObjectUse use = object_use_decode(&reader);
        ARRAY_PUSH(objects, use);
    } while (!reader.failed && reader.rest.len > 0);
    return reader.failed || objects->items[0].size > MAX_OBJECT_SIZE ? -ENODATA : 0;
}

static int read_whole(int file, Buf *bytes, Str *manifest, ObjectUses *objects) {
    size_t size = layers_of(file).size;
    TRY(size == 0 || size > MAX_FILE ? -ENODATA : read_all_at(file, buf_reserve(bytes, size), size, 0));
    buf_commit(bytes, size);
    return parse_whole(buf_str(bytes), manifest, objects);
}

static uint64_t number_in(const json_t *manifest, const char *key) {
    return (uint64_t)MAX(json_integer_value(json_object_get(manifest, key)), 0);
}

static int parse_manifest(Save *save, Str text) {
    save->digest = sha256(text);
    return json_parse_object(text, &save->manifest, NULL) < 0 ? -ENODATA : 0;
}

static void set_lengths(Save *save) {
    save->lengths[SAVE_DISK] = number_in(save->manifest, "disk_bytes");
    save->lengths[SAVE_MEMORY] = number_in(save->manifest, "memory_bytes");
    save->lengths[SAVE_STATE] = save->objects.items[0].size;
}

int save_parse(Str bytes, Save *save, Error *err) {
    Str text;
    *save = (Save){.file = -1, .version = 2};
    if (parse_whole(bytes, &text, &save->objects) < 0 || parse_manifest(save, text) < 0)
        return fail(err, ERR_DAMAGED, "a save is damaged, or was written by a newer Airlock");
    set_lengths(save);
    return 0;
}

static int read_head(Save *save) {
    _buf_ Buf bytes = {};
    if ((save->version = (unsigned)TRY(save_read_version(save->file))) == 1)
        return save_v1_read_head(save->file, &bytes, save->lengths) ?: parse_manifest(save, buf_str(&bytes));

    Str text;
    struct stat status;
    TRY(read_whole(save->file, &bytes, &text, &save->objects));
    TRY(parse_manifest(save, text));
    set_lengths(save);
    save->hold = hold_new();
    ARRAY_FOR_EACH(use, &save->objects)
        hold_add(save->hold, &use->id);

    /* If it was deleted before the hold was taken, its objects may be gone. */
    return fstat(save->file, &status) < 0 || status.st_nlink == 0 ? -ENOENT : 0;
}

int save_open(int file, const char *name, Save *save, Error *err) {
    *save = (Save){.file = file};
    STR_COPY(save->name, str_from(name));
    int r = file < 0 ? file : read_head(save);
    if (r == -EPROTO)
        return fail(err, r, "%s was written by a newer Airlock; upgrade this one", name);
    if (r == -ENODATA)
        return fail(err, ERR_DAMAGED, "%s is damaged or cut off; restore it from a backup", name);
    return r < 0 ? fail_code(err, r, "cannot read %s", name) : 0;
}

void save_close(Save *save) {
    fd_close(&save->file);
    json_decref(TAKE(save->manifest));
    buf_free(&save->key);
    free(TAKE(save->objects.items));
    hold_free(TAKE(save->hold));
}

int save_list_objects(int file, ObjectUses *ret) {
    _buf_ Buf bytes = {};
    return TRY(save_read_version(file)) == 1 ? 0 : read_whole(file, &bytes, &(Str){}, ret);
}

json_t *save_read_manifest(int file) {
    _buf_ Buf bytes = {};
    ObjectUses objects = {};
    json_t *manifest = NULL;
    Str text;
    if (save_read_version(file) == 2 && read_whole(file, &bytes, &text, &objects) == 0)
        json_parse_object(text, &manifest, NULL);
    free(objects.items);
    return manifest;
}

uint64_t save_measure_objects(int dir, const char *path, json_t *counted) {
    _close_ int file = open_at(dir, path, O_RDONLY, 0);
    ObjectUses objects = {};
    uint64_t bytes = 0;
    if (file >= 0 && save_list_objects(file, &objects) == 0) {
        ARRAY_FOR_EACH(use, &objects) {
            if (use->is_template || id_set_has(counted, &use->id))
                continue;
            id_set_add(counted, &use->id);
            bytes += use->size;
        }
    }
    free(objects.items);
    return bytes;
}

/* A save that is not encrypted carries the key to its map. */
static int map_key(const Save *save, Buf *ret) {
    if (json_is_true(json_object_get(save->manifest, "encrypted")))
        buf_append(ret, buf_str(&save->key));
    else
        base64_decode(ret, str_from(json_text(save->manifest, "key")));
    return buf_len(ret) == AEAD_KEY_SIZE ? 0 : ERR_DAMAGED;
}

/* The map is bound to its manifest, so that neither can be swapped for another's. */
typedef struct {
    const Save *save;
    PieceMap map;
    Buf sealed;
} MapObjectJob;

static void map_job_free(MapObjectJob *job) {
    piece_map_free(&job->map);
    buf_free(&job->sealed);
}

static int encrypt_map(void *argument) {
    MapObjectJob *job = argument;
    _buf_ Buf key = {}, plain = {};
    TRY(map_key(job->save, &key));
    TRY(piece_map_encode(&job->map, &plain));
    TRY(aead_encrypt((const uint8_t *)buf_str(&key).ptr, str_from(job->save->digest.hex), buf_str(&plain),
                     &job->sealed));
    return buf_len(&job->sealed) > MAX_OBJECT_SIZE ? -EFBIG : 0;
}

static int decrypt_map(void *argument) {
    MapObjectJob *job = argument;
    _buf_ Buf key = {}, plain = {};
    TRY(map_key(job->save, &key));
    if (aead_decrypt((const uint8_t *)buf_str(&key).ptr, str_from(job->save->digest.hex),
                     buf_str(&job->sealed), &plain) < 0)
        return ERR_DAMAGED;
    return piece_map_decode(buf_str(&plain), &job->map);
}

static void finish_manifest(Save *save, const PieceMap *map) {
    _buf_ Buf text = {};
    json_t *manifest = save->manifest;
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        json_object_set_new(manifest, size_names[part], json_integer((json_int_t)map->sizes[part]));
    json_object_update_new(manifest, json_pack("{ss, sI, sI}", "id", random_hex(16).text, "disk_bytes",
                                               (json_int_t)save->lengths[SAVE_DISK], "memory_bytes",
                                               (json_int_t)save->lengths[SAVE_MEMORY]));
    if (!json_is_true(json_object_get(manifest, "encrypted"))) {
        _buf_ Buf key = {};
        char bytes[AEAD_KEY_SIZE];
        random_fill(bytes, sizeof(bytes));
        base64_encode(&key, (Str){bytes, sizeof(bytes)});
        json_object_set_new(manifest, "key", json_string(buf_cstr(&key)));
    }
    json_append(&text, manifest);
    save->digest = sha256(buf_str(&text));
}

typedef struct {
    const Save *save;
    Str manifest;
} FileJob;

static int write_file_now(void *argument) {
    const FileJob *job = argument;
    _buf_ Buf bytes = {};
    uint8_t checksum[SHA256_SIZE];
    buf_append(&bytes, STR(FIRST_LINE));
    buf_put_blob(&bytes, job->manifest);
    ARRAY_FOR_EACH(use, &job->save->objects)
        object_use_encode(use, &bytes);
    sha256_raw(buf_str(&bytes), checksum);
    buf_append(&bytes, (Str){(const char *)checksum, sizeof(checksum)});
    TRY(buf_len(&bytes) > MAX_FILE ? -EFBIG : write_all_at(job->save->file, buf_str(&bytes), 0));
    return fsync(job->save->file) < 0 ? negative_errno() : 0;
}

int save_write_list(Save *save, const Folder *folder, Error *err) {
    _buf_ Buf manifest = {};
    json_append(&manifest, save->manifest);
    save->file = TRY(part_new(folder, PART_SAVE, err));
    int r = fiber_offload(write_file_now, &(FileJob){save, buf_str(&manifest)});
    return r < 0 ? fail_code(err, r, "cannot save to %s", home_path()) : 0;
}

/* This only saves time later, so it may fail. */
static void label_snapshot(const Save *save, const Folder *snapshot) {
    _close_ int label = part_new(snapshot, PART_SAVED_AS, NULL);
    if (label >= 0)
        write_all(label, str_from(save->digest.hex));
}

bool save_is_of(const Save *save, const Files *snapshot) {
    Sha256 label = {};
    return snapshot && snapshot->of[PART_SAVED_AS] >= 0 &&
           read_all_at(snapshot->of[PART_SAVED_AS], label.hex, sizeof(label.hex) - 1, 0) == 0 &&
           streq(label.hex, save->digest.hex);
}

/* It becomes the first of the save's objects. */
static int put_map(Save *save, MapObjectJob *job, Error *err) {
    int r = fiber_offload(encrypt_map, job);
    if (r < 0)
        return fail_code(err, r, "cannot encode the save's map");
    ObjectUse of_map = {.size = (uint32_t)buf_len(&job->sealed)};
    random_fill(&of_map.id, sizeof(of_map.id));
    hold_add(save->hold, &of_map.id);
    TRY(object_put(&of_map.id, buf_str(&job->sealed), err));
    save->lengths[SAVE_STATE] = of_map.size;
    ARRAY_PUSH(&save->objects, of_map);
    return 0;
}

int save_write(Save *save, const Folder *snapshot, const Folder *draft, Error *err) {
    _cleanup_(map_job_free) MapObjectJob job = {save};
    _files_ Files files = FILES_CLOSED;
    save->version = 2;
    save->hold = hold_new();
    TRY(files_open(snapshot, &files, err));
    TRY(snapshot_store(&files, save->hold, save->lengths, save->transfer, &job.map, err));

    finish_manifest(save, &job.map);
    TRY(put_map(save, &job, err));
    ARRAY_FOR_EACH(object, &job.map.objects)
        ARRAY_PUSH(&save->objects, object->use);
    TRY(save_write_list(save, draft, err));
    label_snapshot(save, snapshot);
    return 0;
}

static int fetch_map(MapObjectJob *job, Error *err) {
    const ObjectUse *use = &job->save->objects.items[0];
    for (unsigned attempt = 0; attempt < MAX_MAP_ATTEMPTS; attempt++) {
        buf_clear(&job->sealed);
        TRY(object_get(&use->id, 0, use->size, buf_reserve(&job->sealed, use->size + 1), err));
        buf_commit(&job->sealed, use->size);
        if (fiber_offload(decrypt_map, job) == 0)
            return 0;
    }
    return fail(err, ERR_DAMAGED, "its map fails its checksum");
}

int save_write_copy(const Save *original, Save *copy, const Folder *draft, Error *err) {
    _cleanup_(map_job_free) MapObjectJob job = {original};
    _buf_ Buf manifest = {};
    TRY(fetch_map(&job, err));
    buf_clear(&job.sealed);
    job.save = copy;
    json_append(&manifest, copy->manifest);
    copy->digest = sha256(buf_str(&manifest));
    copy->version = original->version;
    copy->hold = hold_new();
    TRY(put_map(copy, &job, err));
    for (size_t i = 1; i < original->objects.count; i++)
        ARRAY_PUSH(&copy->objects, original->objects.items[i]);
    return save_write_list(copy, draft, err);
}

int save_unpack(const Save *save, const Folder *beside, const Files *near, bool disk_only,
                const Folder *draft, Error *err) {
    if (save->version == 1)
        return save_v1_unpack(save->file, save->name, buf_str(&save->key), beside, disk_only, draft, err);
    if (save_is_of(save, near) && (!disk_only || near->of[PART_MEMORY] < 0))
        return snapshot_share(near, draft, err);

    _cleanup_(map_job_free) MapObjectJob job = {save};
    SavePart damaged = SAVE_DISK;
    Error why = {};
    int r = fetch_map(&job, &why)
                ?: snapshot_fetch(&job.map, near, disk_only, draft, &damaged, save->transfer, &why);
    if (r == ERR_DAMAGED)
        return fail(err, r, "%s is damaged or cut off, in its %s (%.300s); %s", save->name,
                    size_names[damaged], why.message,
                    damaged == SAVE_DISK ? "restore it from a backup"
                                         : "add --boot to start afresh from its disk");
    if (r < 0)
        return fail(err, r, "cannot unpack %s: %.400s", save->name, error_message(r, &why));
    if (!disk_only || job.map.sizes[SAVE_MEMORY] == 0)
        label_snapshot(save, draft);
    return 0;
}
