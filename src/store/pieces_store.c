/* The pages to store are divided into batches, and each batch becomes one object.
 *
 * The disk goes first. A guest's memory holds copies of the files that it has just written, in its page
 * cache. So each page of memory is looked up among the disk's new pages, and a match refers to the disk's
 * piece. */
#include <sys/mman.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "crypto/primitives.h"
#include "store/pieces.h"

enum {
    BATCH_PAGES = 8 * PIECE_PAGES,
    MAX_INDEX_SLOTS = 1 << 23,

    /* An object's pages are stored again once less than one in this many is still used. */
    MAX_WASTE = 4,
};

typedef struct {
    Runs pages[SAVE_PARTS]; /* to be stored */
    uint32_t n_pages;

    /* The result. Its runs name its own pieces by their index plus Writer.first_new_piece. */
    bool is_stored;
    MapObject object;
    Piece pieces[BATCH_PAGES / PIECE_PAGES];
    uint32_t n_pieces;
    Runs runs[SAVE_PARTS];
} Batch;

typedef struct {
    PieceMap *map;
    const int *files;
    Hold *hold;
    Transfer *transfer;

    ARRAY_OF(Batch) batches;
    uint32_t first_new_piece;

    /* From the hash of a page of the disk to its number plus one. A collision only loses a match. */
    _Atomic uint32_t *index;
    size_t index_size;
} Writer;

static void drop_batches(Writer *writer) {
    ARRAY_FOR_EACH(batch, &writer->batches) {
        for (SavePart part = 0; part < SAVE_PARTS; part++) {
            runs_free(&batch->pages[part]);
            runs_free(&batch->runs[part]);
        }
    }
    writer->batches.count = 0;
}

static void writer_free(Writer *writer) {
    drop_batches(writer);
    free_wiped(writer->batches.items);
    free((void *)writer->index);
    *writer->transfer = (Transfer){};
}

/* Reads one word of each cache line, which tells most pages apart. */
static _Atomic uint32_t *slot_for(const Writer *writer, const char *page) {
    uint64_t hash = 0, word;
    for (size_t at = 0; at < SPARSE_PAGE; at += 64) {
        memcpy(&word, page + at, sizeof(word));
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return &writer->index[hash % writer->index_size];
}

/* Each slot has a neighbour, so that most pages find one free. */
static void index_disk_page(const Writer *writer, const char *page, uint32_t number) {
    _Atomic uint32_t *slot = slot_for(writer, page);
    slot[slot[0] != 0] = number + 1;
}

static bool find_on_disk(const Writer *writer, const char *page, Run *run) {
    const _Atomic uint32_t *slot = slot_for(writer, page);
    for (size_t i = 0; i < 2 && slot[i] != 0; i++) {
        char candidate[SPARSE_PAGE];
        uint32_t number = slot[i] - 1;
        const Run *found = runs_find(&writer->map->runs[SAVE_DISK], number);
        if (found && found->piece != NOT_STORED &&
            read_padded(writer->files[SAVE_DISK], candidate, SPARSE_PAGE, (uint64_t)number * SPARSE_PAGE) ==
                0 &&
            memcmp(candidate, page, SPARSE_PAGE) == 0) {
            run->piece = found->piece;
            run->first = found->first + (number - found->page);
            return true;
        }
    }
    return false;
}

/* Turns one batch into the bytes of its object, on a thread. */
typedef struct {
    const Writer *writer;
    Batch *batch;
    char *plain, *packed; /* the piece that is being filled, and room to pack it */
    uint32_t filled;      /* pages in `plain` */
    int object;           /* a file in memory, with the pieces that are done */
    ZSTD_CCtx *compressor;
} Packer;

static void packer_free(Packer *packer) {
    fd_close(&packer->object);
    ZSTD_freeCCtx(packer->compressor);
}

static int finish_piece(Packer *packer) {
    Batch *batch = packer->batch;
    if (packer->filled == 0)
        return 0;
    Piece piece = {.offset = batch->object.use.size, .pages = packer->filled};
    char *out = packer->packed;
    size_t length = ZSTD_compressCCtx(packer->compressor, out, PIECE_BOUND - AEAD_TAG_SIZE, packer->plain,
                                      (size_t)piece.pages * SPARSE_PAGE, 1);
    if (ZSTD_isError(length))
        return -ENOMEM;
    TRY(aead_encrypt_in_place(batch->object.key, piece_nonce(&piece).bytes, out, length));
    piece.length = (uint32_t)length + AEAD_TAG_SIZE;
    TRY(write_all(packer->object, (Str){out, piece.length}));
    batch->pieces[batch->n_pieces++] = piece;
    batch->object.use.size += piece.length;
    batch->object.pages += piece.pages;
    packer->filled = 0;
    return offload_check();
}

/* `page` is in `plain`, at or after the pages that have been kept. */
static void place_page(Packer *packer, SavePart part, uint32_t number, const char *page) {
    const Writer *writer = packer->writer;
    Run run = {number, 1, ZEROES};
    if (!page_is_zero(page) && !(part == SAVE_MEMORY && find_on_disk(writer, page, &run))) {
        if (part == SAVE_DISK)
            index_disk_page(writer, page, number);
        run.piece = writer->first_new_piece + packer->batch->n_pieces;
        run.first = packer->filled++;
        char *place = packer->plain + (size_t)run.first * SPARSE_PAGE;
        if (place != page)
            memcpy(place, page, SPARSE_PAGE);
    }
    runs_add(&packer->batch->runs[part], run);
}

static int pack_run(Packer *packer, SavePart part, const Run *run) {
    for (uint32_t done = 0, count; done < run->count; done += count) {
        char *pages = packer->plain + (size_t)packer->filled * SPARSE_PAGE;
        count = MIN(run->count - done, PIECE_PAGES - packer->filled);
        TRY(read_padded(packer->writer->files[part], pages, (size_t)count * SPARSE_PAGE,
                        (uint64_t)(run->page + done) * SPARSE_PAGE));
        for (uint32_t i = 0; i < count; i++)
            place_page(packer, part, run->page + done + i, pages + (size_t)i * SPARSE_PAGE);
        TRY(packer->filled == PIECE_PAGES ? finish_piece(packer) : 0);
    }
    return 0;
}

static int pack_now(void *argument) {
    Packer *packer = argument;
    if ((packer->object = memfd_create("object", MFD_CLOEXEC)) < 0)
        return negative_errno();
    if (!(packer->compressor = ZSTD_createCCtx()))
        return -ENOMEM;
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        ARRAY_FOR_EACH(run, &packer->batch->pages[part])
            TRY(pack_run(packer, part, run));
    return finish_piece(packer);
}

static int store_batch(void *context, size_t index, PieceBuffers *buffers, Error *err) {
    Writer *writer = context;
    Batch *batch = &writer->batches.items[index];
    ObjectUse *use = &batch->object.use;
    _cleanup_(packer_free) Packer packer = {writer, batch, buffers->plain, buffers->packed, .object = -1};
    random_fill(&use->id, sizeof(use->id));
    random_fill(batch->object.key, sizeof(batch->object.key));
    use->is_template = writer->map->is_template;
    hold_add(writer->hold, &use->id);

    int r = fiber_offload(pack_now, &packer);
    if (r < 0)
        return fail_code(err, r, "cannot read the guest's files in %s", home_path());
    TRY(use->size > 0 ? object_put_file(&use->id, fd_take(&packer.object), err) : 0);
    batch->is_stored = true;
    writer->transfer->done += (uint64_t)batch->n_pages * SPARSE_PAGE;
    return 0;
}

static void plan_batches(Writer *writer, SavePart part) {
    ARRAY_FOR_EACH(run, &writer->map->runs[part]) {
        for (uint32_t done = 0, count; run->piece == NOT_STORED && done < run->count; done += count) {
            if (writer->batches.count == 0 ||
                writer->batches.items[writer->batches.count - 1].n_pages == BATCH_PAGES)
                ARRAY_PUSH(&writer->batches, (Batch){});
            Batch *batch = &writer->batches.items[writer->batches.count - 1];
            count = MIN(run->count - done, BATCH_PAGES - batch->n_pages);
            runs_add(&batch->pages[part], (Run){run->page + done, count, NOT_STORED});
            batch->n_pages += count;
        }
    }
}

/* Adds the batches that were stored to the map, and returns their size. */
static uint64_t record_batches(Writer *writer) {
    PieceMap *map = writer->map;
    Runs stored[SAVE_PARTS] = {};
    uint64_t size = 0;
    ARRAY_FOR_EACH(batch, &writer->batches) {
        if (!batch->is_stored)
            continue;
        uint32_t shift = (uint32_t)map->pieces.count - writer->first_new_piece;
        for (SavePart part = 0; part < SAVE_PARTS; part++) {
            ARRAY_FOR_EACH(run, &batch->runs[part]) {
                run->piece += run->piece != ZEROES && run->piece >= writer->first_new_piece ? shift : 0;
                runs_add(&stored[part], *run);
            }
        }
        for (size_t i = 0; i < batch->n_pieces; i++) {
            batch->pieces[i].object = (uint32_t)map->objects.count;
            ARRAY_PUSH(&map->pieces, batch->pieces[i]);
        }
        ARRAY_PUSH(&map->objects, batch->object);
        size += batch->object.use.size;
    }
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        runs_overlay(&map->runs[part], &stored[part]);
        runs_free(&stored[part]);
    }
    return size;
}

static int store_parts(Writer *writer, SavePart first, SavePart last, uint64_t *written, Error *err) {
    for (SavePart part = first; part <= last; part++)
        plan_batches(writer, part);
    writer->first_new_piece = (uint32_t)writer->map->pieces.count;
    int r = transfer_each(writer->batches.count, store_batch, writer, err);
    *written += record_batches(writer);
    drop_batches(writer);
    return r;
}

typedef struct {
    PieceMap *map;
    bool *is_lost; /* for each object */
} Review;

/* Marks the runs that have to be stored again: those in an object that another home may delete or that is
 * gone, and those that keep a mostly unused object from being collected. The latter are at most a third of
 * what the guest overwrote in that object. */
static int review_now(void *argument) {
    const Review *review = argument;
    PieceMap *map = review->map;
    _free_ uint64_t *used = xcalloc(map->objects.count + 1, sizeof(uint64_t));
    FOR_EACH(runs, map->runs)
        ARRAY_FOR_EACH(run, runs)
            if (run->piece != NOT_STORED)
                used[map->pieces.items[run->piece].object] += run->count;
    for (size_t i = 0; i < map->objects.count; i++) {
        const MapObject *object = &map->objects.items[i];
        review->is_lost[i] |= !object_is_owned(&object->use.id) ||
                              (!object->use.is_template && used[i] * MAX_WASTE < object->pages);
    }
    FOR_EACH(runs, map->runs)
        ARRAY_FOR_EACH(run, runs)
            if (run->piece != NOT_STORED && review->is_lost[map->pieces.items[run->piece].object])
                *run = (Run){run->page, run->count, NOT_STORED};
    piece_map_prune(map);
    return 0;
}

static int publish_object(void *context, size_t index, PieceBuffers *unused, Error *err) {
    const PieceMap *map = context;
    return object_publish(&map->objects.items[index].use.id, err);
}

static uint64_t count_unstored(const Runs *runs) {
    uint64_t pages = 0;
    ARRAY_FOR_EACH(run, runs)
        pages += run->piece == NOT_STORED ? run->count : 0;
    return pages;
}

int pieces_store(PieceMap *map, const int files[SAVE_PARTS], Hold *hold, uint64_t written[SAVE_PARTS],
                 Transfer *transfer, Error *err) {
    _free_ bool *is_lost = xcalloc(map->objects.count + 1, sizeof(bool));
    for (size_t i = 0; i < map->objects.count; i++)
        is_lost[i] = !hold_add(hold, &map->objects.items[i].use.id);
    TRY(fiber_offload(review_now, &(Review){map, is_lost}));
    TRY(objects_are_remote() ? transfer_each(map->objects.count, publish_object, map, err) : 0);

    Transfer unwatched;
    _cleanup_(writer_free) Writer writer = {map, files, hold, transfer ?: &unwatched};
    *writer.transfer = (Transfer){.is_upload = true};
    FOR_EACH(runs, map->runs)
        writer.transfer->total += count_unstored(runs) * SPARSE_PAGE;
    writer.index_size = MIN(8 * count_unstored(&map->runs[SAVE_DISK]) + 1, MAX_INDEX_SLOTS);
    writer.index = xcalloc(writer.index_size + 1, sizeof(*writer.index));

    int r = store_parts(&writer, SAVE_DISK, SAVE_DISK, &written[SAVE_DISK], err)
                ?: store_parts(&writer, SAVE_STATE, SAVE_MEMORY, &written[SAVE_MEMORY], err);
    piece_map_prune(map);
    return r;
}
