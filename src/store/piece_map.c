#include "store/piece_map.h"

#include <zstd.h>

#include "store/sparse.h"

#define MAX_ENCODED (2 * GIB)
#define MAX_FILE_SIZE ((uint64_t)INT32_MAX * SPARSE_PAGE)

void runs_free(Runs *runs) {
    free(runs->items);
    *runs = (Runs){};
}

void piece_map_free(PieceMap *map) {
    free_wiped(map->objects.items);
    free(map->pieces.items);
    FOR_EACH(runs, map->runs)
        runs_free(runs);
    *map = (PieceMap){};
}

static uint32_t end_of(const Run *run) {
    return run->page + run->count;
}

static bool is_stored(const Run *run) {
    return run->piece < ZEROES;
}

void runs_add(Runs *runs, Run run) {
    Run *last = runs->count > 0 ? &runs->items[runs->count - 1] : NULL;
    if (last && end_of(last) == run.page && last->piece == run.piece &&
        (!is_stored(last) || last->first + last->count == run.first))
        last->count += run.count;
    else
        ARRAY_PUSH(runs, run);
}

/* The run that has `page`, or NULL. It lowers `*until` to the end of that run or gap. `*index` is a cursor
 * for calls with increasing `page`. */
static const Run *run_at(const Runs *runs, size_t *index, uint32_t page, uint32_t *until) {
    while (*index < runs->count && end_of(&runs->items[*index]) <= page)
        ++*index;
    if (*index == runs->count)
        return NULL;
    const Run *run = &runs->items[*index];
    *until = MIN(*until, run->page <= page ? end_of(run) : run->page);
    return run->page <= page ? run : NULL;
}

static Run slice(const Run *run, uint32_t page, uint32_t until) {
    return (Run){page, until - page, run->piece, is_stored(run) ? run->first + (page - run->page) : 0};
}

void runs_overlay(Runs *runs, const Runs *over) {
    Runs result = {};
    size_t i = 0, j = 0;
    for (uint32_t page = 0, until; page < UINT32_MAX; page = until) {
        until = UINT32_MAX;
        const Run *run = run_at(over, &j, page, &until) ?: run_at(runs, &i, page, &until);
        if (run && run->piece != ZEROES)
            runs_add(&result, slice(run, page, until));
    }
    runs_free(runs);
    *runs = result;
}

void runs_set(Runs *runs, const Ranges *ranges, uint32_t piece) {
    _runs_ Runs over = {};
    ARRAY_FOR_EACH(range, ranges)
        runs_add(&over, (Run){(uint32_t)(range->start / SPARSE_PAGE),
                              (uint32_t)((range->end - range->start) / SPARSE_PAGE), piece});
    runs_overlay(runs, &over);
}

static int compare_page(const void *key, const void *item) {
    uint32_t page = *(const uint32_t *)key;
    const Run *run = item;
    return page < run->page ? -1 : page >= end_of(run);
}

const Run *runs_find(const Runs *runs, uint32_t page) {
    return runs->count > 0 ? bsearch(&page, runs->items, runs->count, sizeof(Run), compare_page) : NULL;
}

/* Objects never change, so the same place in the same object holds the same bytes. */
static bool is_same_place(const PieceMap *one, Run a, const PieceMap *other, Run b) {
    if (!is_stored(&a) || !is_stored(&b) || a.first != b.first)
        return false;
    const Piece *first = &one->pieces.items[a.piece], *second = &other->pieces.items[b.piece];
    return first->offset == second->offset &&
           memcmp(&one->objects.items[first->object].use.id, &other->objects.items[second->object].use.id,
                  sizeof(ObjectId)) == 0;
}

void piece_map_compare(const PieceMap *have, const PieceMap *want, SavePart part, Runs *missing,
                       Ranges *stale) {
    size_t i = 0, j = 0;
    for (uint32_t page = 0, until; page < UINT32_MAX; page = until) {
        until = UINT32_MAX;
        const Run *had = run_at(&have->runs[part], &i, page, &until),
                  *wanted = run_at(&want->runs[part], &j, page, &until);
        if (had && !wanted)
            ranges_add(stale, (uint64_t)page * SPARSE_PAGE, (uint64_t)until * SPARSE_PAGE);
        if (wanted &&
            !(had && is_same_place(have, slice(had, page, until), want, slice(wanted, page, until))))
            runs_add(missing, slice(wanted, page, until));
    }
}

void piece_map_prune(PieceMap *map) {
    /* Each of these is first a mark that the item is used, and then its new index. */
    _free_ uint32_t *pieces = xcalloc(map->pieces.count + 1, sizeof(uint32_t)),
                    *objects = xcalloc(map->objects.count + 1, sizeof(uint32_t));
    FOR_EACH(runs, map->runs)
        ARRAY_FOR_EACH(run, runs)
            if (is_stored(run))
                pieces[run->piece] = objects[map->pieces.items[run->piece].object] = true;

    uint32_t kept = 0;
    for (size_t i = 0; i < map->objects.count; i++)
        if (objects[i])
            map->objects.items[objects[i] = kept++] = map->objects.items[i];
    map->objects.count = kept;

    kept = 0;
    for (size_t i = 0; i < map->pieces.count; i++) {
        Piece piece = map->pieces.items[i];
        piece.object = objects[piece.object];
        if (pieces[i])
            map->pieces.items[pieces[i] = kept++] = piece;
    }
    map->pieces.count = kept;

    FOR_EACH(runs, map->runs)
        ARRAY_FOR_EACH(run, runs)
            run->piece = is_stored(run) ? pieces[run->piece] : run->piece;
}

void object_use_encode(const ObjectUse *use, Buf *out) {
    buf_append(out, (Str){(const char *)&use->id, sizeof(use->id)});
    buf_put_uint(out, use->size, 4);
    buf_put_uint(out, use->is_template, 1);
}

static void read_into(Reader *reader, void *out, size_t count) {
    Str bytes = read_bytes(reader, count);
    if (!reader->failed)
        memcpy(out, bytes.ptr, count);
}

ObjectUse object_use_decode(Reader *reader) {
    ObjectUse use = {};
    read_into(reader, &use.id, sizeof(use.id));
    use.size = read_u32(reader);
    use.is_template = read_u8(reader);
    return use;
}

/* Each run is relative to the one before, so that most of its bytes are the same and compress well. */
static void encode_runs(const Runs *runs, Buf *out) {
    Run last = {};
    buf_put_uint(out, runs->count, 4);
    ARRAY_FOR_EACH(run, runs) {
        uint32_t fields[] = {htobe32(run->page - end_of(&last)), htobe32(run->count),
                             htobe32(run->piece - last.piece), htobe32(run->first - last.first)};
        buf_append(out, (Str){(const char *)fields, sizeof(fields)});
        last = *run;
    }
}

static int compress(Str plain, Buf *out) {
    size_t room = ZSTD_compressBound(plain.len);
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return -ENOMEM;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    size_t length = ZSTD_compress2(context, buf_reserve(out, room), room, plain.ptr, plain.len);
    ZSTD_freeCCtx(context);
    if (ZSTD_isError(length))
        return -ENOMEM;
    buf_commit(out, length);
    return 0;
}

int piece_map_encode(const PieceMap *map, Buf *out) {
    _buf_ Buf plain = {};
    buf_put_uint(&plain, map->is_template, 1);
    buf_put_uint(&plain, map->objects.count, 4);
    ARRAY_FOR_EACH(object, &map->objects) {
        object_use_encode(&object->use, &plain);
        buf_put_uint(&plain, object->pages, 4);
        buf_append(&plain, (Str){(const char *)object->key, sizeof(object->key)});
    }
    buf_put_uint(&plain, map->pieces.count, 4);
    ARRAY_FOR_EACH(piece, &map->pieces) {
        buf_put_uint(&plain, piece->object, 4);
        buf_put_uint(&plain, piece->offset, 4);
        buf_put_uint(&plain, piece->length, 4);
        buf_put_uint(&plain, piece->pages, 2);
    }
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        buf_put_uint(&plain, map->sizes[part], 8);
        encode_runs(&map->runs[part], &plain);
    }
    return buf_len(&plain) > MAX_ENCODED ? -EFBIG : compress(buf_str(&plain), out);
}

static int decode_objects(Reader *reader, PieceMap *map) {
    for (uint32_t left = read_u32(reader); left > 0; left--) {
        MapObject object = {object_use_decode(reader)};
        object.pages = read_u32(reader);
        read_into(reader, object.key, sizeof(object.key));
        if (reader->failed || object.use.size > MAX_PIECES_SIZE)
            return ERR_DAMAGED;
        ARRAY_PUSH(&map->objects, object);
    }
    return 0;
}

static int decode_pieces(Reader *reader, PieceMap *map) {
    for (uint32_t left = read_u32(reader); left > 0; left--) {
        Piece piece;
        piece.object = read_u32(reader);
        piece.offset = read_u32(reader);
        piece.length = read_u32(reader);
        piece.pages = read_u16(reader);
        if (reader->failed || piece.object >= map->objects.count || piece.length < AEAD_TAG_SIZE ||
            (uint64_t)piece.offset + piece.length > map->objects.items[piece.object].use.size ||
            piece.pages > PIECE_PAGES)
            return ERR_DAMAGED;
        ARRAY_PUSH(&map->pieces, piece);
    }
    return 0;
}

static int decode_runs(Reader *reader, PieceMap *map, SavePart part) {
    Run run = {};
    if ((map->sizes[part] = read_u64(reader)) > MAX_FILE_SIZE)
        return ERR_DAMAGED;
    for (uint32_t left = read_u32(reader); left > 0; left--) {
        uint64_t page = (uint64_t)end_of(&run) + read_u32(reader);
        run.page = (uint32_t)page;
        run.count = read_u32(reader);
        run.piece += read_u32(reader);
        run.first += read_u32(reader);
        bool has_pages = run.piece == NOT_STORED ||
                         (run.piece < map->pieces.count &&
                          (uint64_t)run.first + run.count <= map->pieces.items[run.piece].pages);
        if (reader->failed || run.count == 0 || page + run.count > pages_in(map->sizes[part]) || !has_pages)
            return ERR_DAMAGED;
        ARRAY_PUSH(&map->runs[part], run);
    }
    return 0;
}

int piece_map_decode(Str bytes, PieceMap *ret) {
    _piece_map_ PieceMap map = {};
    _buf_ Buf plain = {};
    unsigned long long size = ZSTD_getFrameContentSize(bytes.ptr, bytes.len);

    /* No zstd frame expands further than this, so a short file cannot ask for much memory. */
    if (size > MIN(MAX_ENCODED, bytes.len * (ZSTD_BLOCKSIZE_MAX / 4)) ||
        ZSTD_decompress(buf_reserve(&plain, size + 1), size, bytes.ptr, bytes.len) != size)
        return ERR_DAMAGED;
    buf_commit(&plain, size);

    Reader reader = {.rest = buf_str(&plain)};
    map.is_template = read_u8(&reader);
    TRY(decode_objects(&reader, &map));
    TRY(decode_pieces(&reader, &map));
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        TRY(decode_runs(&reader, &map, part));
    if (reader.failed || reader.rest.len > 0)
        return ERR_DAMAGED;
    *ret = map;
    map = (PieceMap){};
    return 0;
}
