/* A map says where each page of a guest's disk, device state and memory is stored.
 *
 * Pages are stored in pieces. A piece holds up to 1 MiB of pages, from anywhere in a file, and is compressed
 * and encrypted by itself. Pieces are packed into objects (objects.h), each with a random key of its own.
 *
 * A map is flat: it leads from a run of pages straight to a piece, never to an earlier map. A new map is the
 * previous one with the changed runs replaced, so the two share all their other pieces. A page that is in no
 * run is zeroes. docs/internals/formats.md has the encoding. Nothing here does any I/O. */
#pragma once

#include "crypto/aead.h"
#include "store/objects.h"
#include "store/ranges.h"

typedef enum {
    SAVE_DISK,
    SAVE_STATE,
    SAVE_MEMORY,
    SAVE_PARTS,
} SavePart;

enum {
    PIECE_PAGES = 256,
    MAX_PIECES_SIZE = 16 * MIB, /* of an object that holds pieces */
};

/* An object as a save lists it. */
typedef struct {
    ObjectId id;
    uint32_t size;
    bool is_template; /* it belongs to the template that the guest was started from */
} ObjectUse;

typedef ARRAY_OF(ObjectUse) ObjectUses;

typedef struct {
    ObjectUse use;
    uint32_t pages; /* in all its pieces, whether or not this map still uses them */
    uint8_t key[AEAD_KEY_SIZE];
} MapObject;

typedef struct {
    uint32_t object; /* an index into `objects` */
    uint32_t offset, length, pages;
} Piece;

#define NOT_STORED UINT32_MAX   /* as a run's piece: the pages are only in the file itself */
#define ZEROES (UINT32_MAX - 1) /* for runs_overlay() */

/* `count` pages from `page` on are the piece's pages from `first` on. */
typedef struct {
    uint32_t page, count;
    uint32_t piece, first;
} Run;

/* Sorted, with no overlaps. */
typedef ARRAY_OF(Run) Runs;

typedef struct {
    bool is_template; /* so the objects that it gains are a template's */
    ARRAY_OF(MapObject) objects;
    ARRAY_OF(Piece) pieces;
    uint64_t sizes[SAVE_PARTS];
    Runs runs[SAVE_PARTS];
} PieceMap;

void piece_map_free(PieceMap *map);
#define _piece_map_ _cleanup_(piece_map_free)

/* Appends a run, and joins it to the last if it continues that. */
void runs_add(Runs *runs, Run run);

/* Replaces whatever `runs` has for the pages of `over`. Runs of ZEROES leave gaps. */
void runs_overlay(Runs *runs, const Runs *over);

/* The same, with `piece` (NOT_STORED or ZEROES) for all of `ranges`. */
void runs_set(Runs *runs, const Ranges *ranges, uint32_t piece);

/* The run that has the page, or NULL. */
const Run *runs_find(const Runs *runs, uint32_t page);

void runs_free(Runs *runs);
#define _runs_ _cleanup_(runs_free)

/* Compares a file that `have` describes with the one that `want` does. `missing` gets the parts of the runs
 * of `want` that the file may lack, and `stale` the ranges that should be zeroes and may not be. */
void piece_map_compare(const PieceMap *have, const PieceMap *want, SavePart part, Runs *missing,
                       Ranges *stale);

/* Drops the pieces and objects that no run uses. */
void piece_map_prune(PieceMap *map);

int piece_map_encode(const PieceMap *map, Buf *out);

/* Fails with ERR_DAMAGED unless the result is a valid map. */
int piece_map_decode(Str bytes, PieceMap *ret);

/* For the list of objects in a save, which is encoded as the one in a map is. */
void object_use_encode(const ObjectUse *use, Buf *out);
ObjectUse object_use_decode(Reader *reader);
