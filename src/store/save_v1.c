#include "store/save_v1.h"

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/json.h"
#include "store/pack.h"

enum {
    FIXED_SIZE = sizeof(SAVE_V1_FIRST_LINE) - 1 + sizeof(uint64_t) * SAVE_PARTS + sizeof(uint32_t),
    MAX_MANIFEST = 64 * KIB,
};

int save_v1_read_head(int file, Buf *manifest, uint64_t lengths[SAVE_PARTS]) {
    char fixed[FIXED_SIZE];
    TRY(read_all_at(file, fixed, sizeof(fixed), 0));
    Reader reader = {.rest = str_skip((Str){fixed, sizeof(fixed)}, strlen(SAVE_V1_FIRST_LINE))};
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        if ((lengths[part] = read_u64(&reader)) > INT64_MAX / SAVE_PARTS)
            return -ENODATA;
    size_t size = read_u32(&reader);
    TRY(size > MAX_MANIFEST ? -ENODATA
                            : read_all_at(file, buf_reserve(manifest, size + 1), size, FIXED_SIZE));
    buf_commit(manifest, size);
    return 0;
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

static const struct {
    Part flat, base;
} parts[] = {
    [SAVE_DISK] = {PART_DISK, PART_BASE_DISK},
    [SAVE_STATE] = {PART_STATE, PART_COUNT},
    [SAVE_MEMORY] = {PART_MEMORY, PART_BASE_MEMORY},
};

static int unpack(Pack pack, const char *name, const json_t *manifest, const Folder *draft, Error *err) {
    const Part flat = parts[pack.number].flat;
    const char *cure =
        flat == PART_DISK ? "restore it from a backup" : "add --boot to start afresh from its disk";
    _close_ int out = TRY(part_new(draft, flat, err));
    uint64_t size = (uint64_t)json_integer_value(json_object_get(manifest, part_names[flat]));
    int r = fiber_offload(read_now, &(ReadJob){pack, size, out});
    if (r == ERR_DAMAGED)
        return fail(err, r, "%s is damaged or cut off, in its %s; %s", name, part_names[flat], cure);
    if (r == -ESTALE)
        return fail(err, ERR_DAMAGED, "%s builds on the file %s beside it, which is damaged; %s", name,
                    part_names[parts[pack.number].base], cure);
    return r < 0 ? fail_code(err, r, "cannot unpack %s", name) : 0;
}

int save_v1_unpack(int file, const char *name, Str key, const Folder *beside, bool disk_only,
                   const Folder *draft, Error *err) {
    _files_ Files bases = FILES_CLOSED;
    _buf_ Buf text = {};
    json_auto_t *manifest = NULL;
    uint64_t lengths[SAVE_PARTS];
    int r = save_v1_read_head(file, &text, lengths) ?: json_parse_object(buf_str(&text), &manifest, NULL);
    if (r < 0)
        return fail_code(err, r, "cannot read %s", name);
    TRY(files_open(beside, &bases, err));

    Pack pack = {.file = file,
                 .start = FIXED_SIZE + buf_len(&text),
                 .owner = sha256(buf_str(&text)),
                 .key = key.len == PACK_KEY_SIZE ? (const uint8_t *)key.ptr : NULL};
    for (; pack.number < SAVE_PARTS && !(disk_only && pack.number > SAVE_DISK); pack.number++) {
        pack.length = lengths[pack.number];
        pack.base = pack.number == SAVE_STATE ? -1 : bases.of[parts[pack.number].base];
        TRY(unpack(pack, name, manifest, draft, err));
        pack.start += pack.length;
    }
    return 0;
}

int save_v1_link_bases(const Folder *from, const Folder *to, Error *err) {
    _files_ Files bases = FILES_CLOSED;
    TRY(files_open(from, &bases, err));
    TRY(part_link(to, PART_BASE_DISK, bases.of[PART_BASE_DISK], err));
    return part_link(to, PART_BASE_MEMORY, bases.of[PART_BASE_MEMORY], err);
}
