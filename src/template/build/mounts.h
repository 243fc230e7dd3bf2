/* Runs a RUN step with its mounts.
 *
 * The files of bind mounts and caches are unpacked onto the builder's scratch drive, so none of their bytes
 * reaches the image. Between sandboxes, a cache is a tar stream in the tenant's build cache, where it is
 * counted and evicted like any other entry. Each sandbox works on a copy of its own, which serves every kind
 * of sharing, and the last one to end replaces the entry. Every function but mounts_free() yields. */
#pragma once

#include "base/alloc.h"
#include "template/build/builder.h"

/* Those of one builder. It borrows the first four, and the rest starts zeroed. */
typedef struct {
    Builder *builder;
    Node *node;
    const char *tenant;
    const EffectivePolicy *policy; /* the build's, which has the secrets' placeholders */

    ARRAY_OF(const StepMount *) caches; /* that are on the drive: for each, a writable use if there is one */
    uint64_t restored;                  /* the bytes that they began with */
} Mounts;

int mounts_run_step(Mounts *mounts, const Step *step, usec_t timeout, Error *err);

/* Stores the caches that may have changed. A build needs no cache, so one that cannot be stored is only
 * reported, and this fails only if reporting does. */
int mounts_keep_caches(Mounts *mounts);

void mounts_free(Mounts *mounts);
#define _mounts_ _cleanup_(mounts_free)

/* Deletes all the caches that the definition uses. */
void mounts_drop_caches(const BuildDefinition *definition, const char *tenant);
