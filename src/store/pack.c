#include "store/pack.h"

#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "crypto/aead.h"

enum {
    BITMAP_SIZE = WINDOW_PAGES / 8,
    MAX_PLAIN = 8 + BITMAP_SIZE + WINDOW_SIZE,
    MAX_RECORD = ZSTD_COMPRESSBOUND(MAX_PLAIN) + AEAD_TAG_SIZE,
    LENGTH_SIZE = 4,
};

typedef struct {
    const Pack *pack;
    uint64_t position; /* of the next record, from the pack's start */
    uint32_t checksum; /* of the whole file so far */
    WindowReader base;
    char *window, *record;
    Buf plain;
    ZSTD_CCtx *compressor;
} Packing;

static Packing packing_new(const Pack *pack, uint64_t size) {
    return (Packing){.pack = pack,
                     .base = {{pack->base, -1, size}},
                     .window = xcalloc(1, WINDOW_SIZE),
                     .record = xcalloc(1, MAX_RECORD)};
}

static void packing_free(Packing *packing) {
    free_wiped(packing->window);
    free_wiped(packing->record);
    buf_free(&packing->plain);
    ZSTD_freeCCtx(packing->compressor);
}

/* Pages of zeroes are skipped, so the checksum is the same whether or not they are holes. */
static void add_to_checksum(Packing *packing, uint64_t offset) {
    for (size_t at = 0; at < WINDOW_SIZE; at += SPARSE_PAGE) {
        if (page_is_zero(packing->window + at))
            continue;
        uint64_t place = htobe64(offset + at);
        uLong sum = crc32(packing->checksum, (const Bytef *)&place, sizeof(place));
        packing->checksum = (uint32_t)crc32(sum, (const Bytef *)packing->window + at, SPARSE_PAGE);
    }
}

typedef struct {
    uint8_t bytes[AEAD_NONCE_SIZE];
} Nonce;

/* A key is used for one save only, so the pack's number and the record's position make a nonce unique. */
static Nonce next_nonce(const Packing *packing) {
    Nonce nonce = {{[3] = packing->pack->number}};
    memcpy(nonce.bytes + 4, &(uint64_t){htobe64(packing->position)}, sizeof(uint64_t));
    return nonce;
}

static int write_record(Packing *packing) {
    const Pack *pack = packing->pack;
    Str plain = buf_str(&packing->plain);
    size_t length = ZSTD_compress2(packing->compressor, packing->record, MAX_RECORD - AEAD_TAG_SIZE,
                                   plain.ptr, plain.len);
    if (ZSTD_isError(length) || (pack->key && aead_encrypt_in_place(pack->key, next_nonce(packing).bytes,
                                                                    packing->record, length) < 0))
        return -ENOMEM;
    length += pack->key ? AEAD_TAG_SIZE : 0;

    uint32_t prefix = htobe32((uint32_t)length);
    uint64_t at = pack->start + packing->position;
    TRY(disk_reserve_check(pack->file, length));
    TRY(write_all_at(pack->file, (Str){(const char *)&prefix, LENGTH_SIZE}, at));
    TRY(write_all_at(pack->file, (Str){packing->record, length}, at + LENGTH_SIZE));
    packing->position += LENGTH_SIZE + length;
    buf_clear(&packing->plain);
    return 0;
}

static int write_difference(Packing *packing, uint64_t offset, const char *base) {
    uint8_t changed[BITMAP_SIZE] = {};
    bool has_any = false;
    for (size_t page = 0; page < WINDOW_PAGES; page++) {
        bool differs =
            memcmp(packing->window + page * SPARSE_PAGE, base + page * SPARSE_PAGE, SPARSE_PAGE) != 0;
        changed[page / 8] |= (uint8_t)(differs << page % 8);
        has_any |= differs;
    }
    if (!has_any)
        return 0;

    buf_put_uint(&packing->plain, offset, 8);
    buf_append(&packing->plain, (Str){(const char *)changed, sizeof(changed)});
    for (size_t page = 0; page < WINDOW_PAGES; page++)
        if (changed[page / 8] >> page % 8 & 1)
            buf_append(&packing->plain, (Str){packing->window + page * SPARSE_PAGE, SPARSE_PAGE});
    return write_record(packing);
}

int pack_write(Pack *pack, const Layers *content) {
    _cleanup_(packing_free) Packing packing = packing_new(pack, content->size);
    _free_ char *base = xcalloc(1, WINDOW_SIZE);
    WindowReader reader = {*content};
    if (!(packing.compressor = ZSTD_createCCtx()))
        return -ENOMEM;
    ZSTD_CCtx_setParameter(packing.compressor, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(packing.compressor, ZSTD_c_checksumFlag, 1);

    for (uint64_t offset = 0, in_content, in_base;; offset += WINDOW_SIZE) {
        TRY(window_find(&reader, offset, &in_content));
        TRY(window_find(&packing.base, offset, &in_base));
        if ((offset = MIN(in_content, in_base)) == NO_WINDOW)
            break;
        TRY(window_read(&reader, offset, packing.window));
        TRY(window_read(&packing.base, offset, base));
        add_to_checksum(&packing, offset);
        TRY(write_difference(&packing, offset, base));
    }

    buf_put_uint(&packing.plain, NO_WINDOW, 8);
    buf_append(&packing.plain, str_from(pack->owner.hex));
    buf_put_uint(&packing.plain, pack->number, 1);
    buf_put_uint(&packing.plain, packing.checksum, 4);
    TRY(write_record(&packing));
    pack->length = packing.position;
    return 0;
}

static int read_piece(const Packing *packing, uint64_t position, void *bytes, size_t count) {
    const Pack *pack = packing->pack;
    int r = position + count > pack->length ? -ENODATA
                                            : read_all_at(pack->file, bytes, count, pack->start + position);
    return r == -ENODATA ? ERR_DAMAGED : r;
}

static int read_record(Packing *packing, Reader *ret) {
    size_t tag = packing->pack->key ? AEAD_TAG_SIZE : 0;
    uint32_t prefix;
    TRY(read_piece(packing, packing->position, &prefix, LENGTH_SIZE));
    size_t length = be32toh(prefix);
    if (length > MAX_RECORD || length < tag)
        return ERR_DAMAGED;
    TRY(read_piece(packing, packing->position + LENGTH_SIZE, packing->record, length));
    if (tag && aead_decrypt_in_place(packing->pack->key, next_nonce(packing).bytes, packing->record,
                                     length - tag) < 0)
        return ERR_DAMAGED;
    packing->position += LENGTH_SIZE + length;

    char *plain = buf_reserve(&packing->plain, MAX_PLAIN);
    size_t size = ZSTD_decompress(plain, MAX_PLAIN, packing->record, length - tag);
    if (ZSTD_isError(size))
        return ERR_DAMAGED;
    *ret = (Reader){.rest = {plain, size}};
    return 0;
}

static int apply_difference(Packing *packing, Reader *record) {
    Str changed = read_bytes(record, BITMAP_SIZE);
    for (size_t page = 0; page < WINDOW_PAGES && !record->failed; page++) {
        if (!((uint8_t)changed.ptr[page / 8] >> page % 8 & 1))
            continue;
        Str bytes = read_bytes(record, SPARSE_PAGE);
        if (!record->failed)
            memcpy(packing->window + page * SPARSE_PAGE, bytes.ptr, SPARSE_PAGE);
    }
    return record->failed || record->rest.len > 0 ? ERR_DAMAGED : 0;
}

/* Writes the windows from `*offset` up to and including `target`, the window that `record` changes. */
static int unpack_up_to(Packing *packing, uint64_t *offset, uint64_t target, Reader *record, int out) {
    for (; *offset <= target; *offset += WINDOW_SIZE) {
        TRY(window_find(&packing->base, *offset, offset));
        if ((*offset = MIN(*offset, target)) == NO_WINDOW)
            break;
        TRY(window_read(&packing->base, *offset, packing->window));
        if (*offset == target)
            TRY(apply_difference(packing, record));
        add_to_checksum(packing, *offset);
        TRY(window_write(out, *offset, packing->window));
    }
    return 0;
}

int pack_read(const Pack *pack, uint64_t size, int out) {
    _cleanup_(packing_free) Packing packing = packing_new(pack, size);
    Reader record;
    for (uint64_t offset = 0, target = 0; target != NO_WINDOW;) {
        TRY(read_record(&packing, &record));
        target = read_u64(&record);
        if (record.failed ||
            (target != NO_WINDOW && (target < offset || target >= size || target % WINDOW_SIZE)))
            return ERR_DAMAGED;
        TRY(unpack_up_to(&packing, &offset, target, &record, out));
    }

    Str owner = read_bytes(&record, strlen(pack->owner.hex));
    if (!str_equal(owner, str_from(pack->owner.hex)) || read_u8(&record) != pack->number ||
        packing.position != pack->length)
        return ERR_DAMAGED;
    if (read_u32(&record) != packing.checksum)
        return pack->base < 0 ? ERR_DAMAGED : -ESTALE;
    return ftruncate(out, (off_t)size) < 0 ? negative_errno() : 0;
}
