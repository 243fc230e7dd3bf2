/* Moves pages between a snapshot's files and the pieces that a map describes. Several objects are worked on
 * at once, and each on a thread, so compression and encryption overlap with the store's round trips. */
#pragma once

#include <zstd.h>

#include "store/holds.h"
#include "store/piece_map.h"
#include "store/sparse.h"

/* How far a transfer has come, in bytes of pages. `total` is zero when none is under way. */
typedef struct {
    bool is_upload;
    uint64_t done, total;
} Transfer;

/* Stores the map's NOT_STORED runs, reading them from `files`, and adds the size of what it wrote to
 * `written`. After a failure the map still records all that was stored, so another call carries on from
 * there. `hold` gets all of the map's objects. `transfer` may be NULL. Yields. */
int pieces_store(PieceMap *map, const int files[SAVE_PARTS], Hold *hold, uint64_t written[SAVE_PARTS],
                 Transfer *transfer, Error *err);

/* Writes the pages of `wanted`, which are runs of the map, into `files`. Each piece is checked before any of
 * it is used. On ERR_DAMAGED, `damaged` is the first part that needs the bad piece. Yields. */
int pieces_fetch(const PieceMap *map, const Runs wanted[SAVE_PARTS], const int files[SAVE_PARTS],
                 SavePart *damaged, Transfer *transfer, Error *err);

/* The rest is for those two. */

typedef struct {
    uint8_t bytes[AEAD_NONCE_SIZE];
} PieceNonce;

/* A key is used for one object only, so a piece's offset makes its nonce unique. */
PieceNonce piece_nonce(const Piece *piece);

enum {
    PIECE_SIZE = PIECE_PAGES * SPARSE_PAGE,
    PIECE_BOUND = ZSTD_COMPRESSBOUND(PIECE_SIZE) + AEAD_TAG_SIZE,
};

/* One piece in both its forms. A worker keeps these from one object to the next, because the first use of new
 * memory costs more than encrypting it. */
typedef struct {
    char plain[PIECE_SIZE], packed[PIECE_BOUND];
} PieceBuffers;

typedef int (*TransferJob)(void *context, size_t index, PieceBuffers *buffers, Error *err);

/* Calls `work` for each index below `count`, several at a time. It stops at the first failure, and returns
 * that. Yields. */
int transfer_each(size_t count, TransferJob work, void *context, Error *err);
