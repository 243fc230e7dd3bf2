#include "store/save.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

#define MAGIC "airlock-save "
#define HEADER MAGIC "01\n"

enum {
    FIXED_SIZE = sizeof(HEADER) - 1 + sizeof(uint64_t) * SAVE_PARTS + sizeof(uint32_t),
    MAX_MANIFEST = 64 * KIB,
    MAX_STATE = 64 * MIB,
};

static const struct {
    const char *name;
    Part flat, base;
} parts[] = {
    [SAVE_DISK] = {"disk", PART_DISK, PART_BASE_DISK},
    [SAVE_STATE] = {"state", PART_STATE, PART_COUNT},
    [SAVE_MEMORY] = {"memory", PART_MEMORY, PART_BASE_MEMORY},
};

static int read_head(Save *save) {
    char fixed[FIXED_SIZE];
    TRY(read_all_at(save->file, fixed, sizeof(fixed), 0));
    Reader reader = {.rest = {fixed, sizeof(fixed)}};
    Str header = read_bytes(&reader, strlen(HEADER));
    if (!str_equal(header, STR(HEADER)))
        return str_number_after(header, STR(MAGIC)) > 1 ? -EPROTO : -ENODATA;
    FOR_EACH(length, save->lengths)
        if ((*length = read_u64(&reader)) > INT64_MAX / SAVE_PARTS)
            return -ENODATA;

    _buf_ Buf text = {};
    size_t size = read_u32(&reader);
    TRY(size > MAX_MANIFEST ? -ENODATA
                            : read_all_at(save->file, buf_reserve(&text, size + 1), size, FIXED_SIZE));
    buf_commit(&text, size);
    save->digest = sha256(buf_str(&text));
    save->start = FIXED_SIZE + size;
    return json_parse_object(buf_str(&text), &save->manifest, NULL) < 0 ? -ENODATA : 0;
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
}

static Pack pack_of(const Save *save, SavePart part, const Files *bases) {
    Pack pack = {.file = save->file,
                 .start = save->start,
                 .length = save->lengths[part],
                 .base = parts[part].base == PART_COUNT ? -1 : bases->of[parts[part].base],
                 .owner = save->digest,
                 .number = (uint8_t)part,
                 .key =
                     buf_len(&save->key) == PACK_KEY_SIZE ? (const uint8_t *)buf_str(&save->key).ptr : NULL};
    for (SavePart earlier = 0; earlier < part; earlier++)
        pack.start += save->lengths[earlier];
    return pack;
}

typedef struct {
    Save *save;
    Str manifest;
    const Layers *content;
    const Files *bases;
} WriteJob;

static int write_now(void *argument) {
    const WriteJob *job = argument;
    Save *save = job->save;
    _buf_ Buf head = {};
    buf_append(&head, STR(HEADER));
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        Pack pack = pack_of(save, part, job->bases);
        TRY(pack_write(&pack, &job->content[part]));
        buf_put_uint(&head, save->lengths[part] = pack.length, sizeof(uint64_t));
    }
    buf_put_blob(&head, job->manifest);
    TRY(write_all_at(save->file, buf_str(&head), 0));

    return fsync(save->file) < 0 ? negative_errno() : 0;
}

int save_write(Save *save, const Layers content[SAVE_PARTS], const Files *bases, const Folder *draft,
               Error *err) {
    if (content[SAVE_STATE].size == 0 || content[SAVE_STATE].size > MAX_STATE)
        return fail(err, -EIO, "the VMM did not give the state of its devices; try again");
    _buf_ Buf text = {};
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        json_object_set_new(save->manifest, parts[part].name, json_integer((json_int_t)content[part].size));
    json_append(&text, save->manifest);
    save->digest = sha256(buf_str(&text));
    save->start = FIXED_SIZE + buf_len(&text);
    save->file = TRY(part_new(draft, PART_SAVE, err));
    int r = fiber_offload(write_now, &(WriteJob){save, buf_str(&text), content, bases});
    return r < 0 ? fail_code(err, r, "cannot save the sandbox in %s", home_path()) : 0;
}

typedef struct {
    Pack pack;
    uint64_t size;
    int out;
} ReadJob;

static int read_now(void *argument) {
    const ReadJob *job = argument;
    return pack_read(&job->pack, job->size, job->out);
}

static int unpack(const Save *save, SavePart part, const Files *bases, const Folder *draft, Error *err) {
    const char *cure =
        part == SAVE_DISK ? "restore it from a backup" : "add --boot to start afresh from its disk";
    _close_ int out = TRY(part_new(draft, parts[part].flat, err));
    uint64_t size = (uint64_t)json_integer_value(json_object_get(save->manifest, parts[part].name));
    int r = fiber_offload(read_now, &(ReadJob){pack_of(save, part, bases), size, out});
    if (r == ERR_DAMAGED)
        return fail(err, r, "%s is damaged or cut off, in its %s; %s", save->name, parts[part].name, cure);
    if (r == -ESTALE)
        return fail(err, ERR_DAMAGED, "%s builds on the file %s beside it, which is damaged; %s", save->name,
                    part_names[parts[part].base], cure);
    return r < 0 ? fail_code(err, r, "cannot unpack %s", save->name) : 0;
}

int save_unpack(const Save *save, const Files *bases, bool disk_only, const Folder *draft, Error *err) {
    for (SavePart part = 0; part < (disk_only ? SAVE_DISK + 1 : SAVE_PARTS); part++)
        TRY(unpack(save, part, bases, draft, err));
    return 0;
}
