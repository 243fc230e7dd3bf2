/* A pack holds the pages in which a file differs from a base file, compressed and optionally encrypted. It
 * is a series of records, one for each 1 MiB window that has changes, and a last one with a checksum of
 * the complete file. docs/internals/formats.md has the layout.
 *
 * Because the checksum covers the result, unpacking fails if either the pack or its base has changed; it
 * never produces wrong bytes. These calls block, so run them on a worker thread. */
#pragma once

#include "base/error.h"
#include "crypto/primitives.h"
#include "store/sparse.h"

enum {
    PACK_KEY_SIZE = 32
};

typedef struct {
    int file;
    uint64_t start, length;
    int base;           /* -1 for none */
    Sha256 owner;       /* identifies what the pack belongs to, so that packs cannot be swapped */
    uint8_t number;     /* its position among that owner's packs */
    const uint8_t *key; /* used for no other owner; NULL for no encryption */
} Pack;

/* Writes the pack at `pack->start`, and sets `pack->length`. */
int pack_write(Pack *pack, const Layers *content);

/* Unpacks into the empty file `out`. Fails with ERR_DAMAGED if the pack is damaged, and with -ESTALE if the
 * base has changed. */
int pack_read(const Pack *pack, uint64_t size, int out);
