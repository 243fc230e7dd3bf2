/* The wanted runs are sorted by where they are stored, so that each object is read with one request, and each
 * piece is unpacked once. */
#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/pieces.h"

enum {
    /* Bytes that were damaged on their way from the store may arrive intact next time. */
    MAX_ATTEMPTS = 3,
};

typedef struct {
    const Piece *piece;
    Run run;
    SavePart part;
} Want;

typedef struct {
    const PieceMap *map;
    const Runs *wanted;
    const int *files;
    SavePart *damaged;
    Transfer *transfer;
    ARRAY_OF(Want) wants;
    ARRAY_OF(size_t) groups; /* where each object's wants begin, and then where the last end */
} Fetcher;

static void fetcher_free(Fetcher *fetcher) {
    free(fetcher->wants.items);
    free(fetcher->groups.items);
    *fetcher->transfer = (Transfer){};
}

static int compare_wants(const void *one, const void *other) {
    const Want *a = one, *b = other;
    const uint32_t keys[][2] = {{a->piece->object, b->piece->object},
                                {a->piece->offset, b->piece->offset},
                                {a->run.piece, b->run.piece},
                                {a->part, b->part},
                                {a->run.page, b->run.page}};
    FOR_EACH(key, keys)
        if ((*key)[0] != (*key)[1])
            return (*key)[0] < (*key)[1] ? -1 : 1;
    return 0;
}

static int plan_now(void *argument) {
    Fetcher *fetcher = argument;
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        ARRAY_FOR_EACH(run, &fetcher->wanted[part]) {
            if (run->piece == NOT_STORED)
                return ERR_DAMAGED;
            ARRAY_PUSH(&fetcher->wants, (Want){&fetcher->map->pieces.items[run->piece], *run, part});
        }
    }
    Want *wants = fetcher->wants.items;
    if (wants)
        qsort(wants, fetcher->wants.count, sizeof(Want), compare_wants);
    for (size_t i = 0; wants && i < fetcher->wants.count; i++)
        if (i == 0 || wants[i].piece->object != wants[i - 1].piece->object)
            ARRAY_PUSH(&fetcher->groups, i);
    ARRAY_PUSH(&fetcher->groups, fetcher->wants.count);
    return 0;
}

/* One object's share of the work. */
typedef struct {
    const Fetcher *fetcher;
    const MapObject *object;
    const Want *next, *end;
    PieceBuffers *buffers;
    ObjectRange range;
} Unpacker;

static int unpack_piece(const Unpacker *unpacker, const Piece *piece) {
    char *plain = unpacker->buffers->plain, *packed = unpacker->buffers->packed;
    size_t length = piece->length - AEAD_TAG_SIZE;
    TRY(piece->length > PIECE_BOUND ? ERR_DAMAGED : 0);
    TRY(read_all_at(unpacker->range.file, packed, piece->length, piece->offset - unpacker->range.origin));
    bool is_intact =
        aead_decrypt_in_place(unpacker->object->key, piece_nonce(piece).bytes, packed, length) == 0 &&
        ZSTD_decompress(plain, PIECE_SIZE, packed, length) == (size_t)piece->pages * SPARSE_PAGE;
    return is_intact ? offload_check() : ERR_DAMAGED;
}

static int unpack_now(void *argument) {
    Unpacker *unpacker = argument;
    const char *plain = unpacker->buffers->plain;
    for (const Piece *unpacked = NULL; unpacker->next < unpacker->end; unpacker->next++) {
        const Want *want = unpacker->next;
        int file = unpacker->fetcher->files[want->part];
        if (want->piece != unpacked)
            TRY(unpack_piece(unpacker, unpacked = want->piece) ?: disk_reserve_check(file, PIECE_SIZE));
        Str pages = {plain + (size_t)want->run.first * SPARSE_PAGE, (size_t)want->run.count * SPARSE_PAGE};
        TRY(write_all_at(file, pages, (uint64_t)want->run.page * SPARSE_PAGE));

        /* A disk is flushed before its guest runs. Starting on that now overlaps it with the transfer. */
        if (want->part == SAVE_DISK && want->run.count == PIECE_PAGES)
            sync_file_range(file, (off_t)want->run.page * SPARSE_PAGE, PIECE_SIZE, SYNC_FILE_RANGE_WRITE);
    }
    fd_close(&unpacker->range.file); /* here, since freeing its pages takes time */
    return 0;
}

/* Carries on from the first want that has not been met. */
static int fetch_rest(Unpacker *unpacker, Error *err) {
    uint32_t end = 0;
    for (const Want *want = unpacker->next; want < unpacker->end; want++)
        end = MAX(end, want->piece->offset + want->piece->length);
    uint32_t start = unpacker->next->piece->offset;
    TRY(object_open(&unpacker->object->use.id, start, end - start, &unpacker->range, err));

    int r = fiber_offload(unpack_now, unpacker);
    fd_close(&unpacker->range.file);
    if (r != ERR_DAMAGED)
        return r < 0 ? fail_code(err, r, "cannot write to %s", home_path()) : 0;
    char name[2 * OBJECT_ID_SIZE + 1];
    hex_encode((Str){(const char *)&unpacker->object->use.id, OBJECT_ID_SIZE}, name);
    return fail(err, r, "the object %s fails its checksum", name);
}

static int fetch_group(void *context, size_t index, PieceBuffers *buffers, Error *err) {
    Fetcher *fetcher = context;
    const Want *first = fetcher->wants.items + fetcher->groups.items[index];
    Unpacker unpacker = {fetcher, &fetcher->map->objects.items[first->piece->object], first,
                         fetcher->wants.items + fetcher->groups.items[index + 1], buffers};
    int r = ERR_DAMAGED;
    for (unsigned attempt = 0; r == ERR_DAMAGED && attempt < MAX_ATTEMPTS; attempt++)
        r = fetch_rest(&unpacker, err);
    if (r == ERR_DAMAGED)
        *fetcher->damaged = MIN(*fetcher->damaged, unpacker.next->part);
    for (const Want *want = first; want < unpacker.next; want++)
        fetcher->transfer->done += (uint64_t)want->run.count * SPARSE_PAGE;
    return r;
}

int pieces_fetch(const PieceMap *map, const Runs wanted[SAVE_PARTS], const int files[SAVE_PARTS],
                 SavePart *damaged, Transfer *transfer, Error *err) {
    Transfer unwatched;
    _cleanup_(fetcher_free) Fetcher fetcher = {map, wanted, files, damaged, transfer ?: &unwatched};
    *damaged = SAVE_DISK;
    if (fiber_offload(plan_now, &fetcher) < 0)
        return fail(err, ERR_DAMAGED, "its map is incomplete");
    *damaged = SAVE_MEMORY;
    *fetcher.transfer = (Transfer){};
    ARRAY_FOR_EACH(want, &fetcher.wants)
        fetcher.transfer->total += (uint64_t)want->run.count * SPARSE_PAGE;
    return transfer_each(fetcher.groups.count - 1, fetch_group, &fetcher, err);
}
