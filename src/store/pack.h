/* A pack holds the pages in which a file differs from a base. docs/formats.md has its layout. Whatever is
 * wrong with a pack or with its base, unpacking fails rather than give other bytes. All of this blocks. */
#pragma once

#include "crypto/primitives.h"
#include "store/sparse.h"

enum {
    PACK_KEY_SIZE = 32
};

typedef struct {
    int file;
    uint64_t start, length;
    int base;           /* -1 for none */
    Sha256 owner;       /* what the pack belongs to, so that it cannot stand in for another */
    uint8_t number;     /* among the packs of that owner */
    const uint8_t *key; /* the owner's alone; NULL for no encryption */
} Pack;

/* Sets its length. */
int pack_write(Pack *pack, const Layers *content);

/* Into an empty file. ERR_DAMAGED if the pack is damaged, and -ESTALE if the base is not what it was. */
int pack_read(const Pack *pack, uint64_t size, int out);
