/* The sandbox in which a stage's steps run. It is like any other, with a policy, secrets and an audit log,
 * except that its disk is its whole root: the image that is being made. The host never reads that as a
 * filesystem. Every function yields. */
#pragma once

#include "node/node.h"
#include "store/build_cache.h"
#include "template/build/definition.h"

/* Gets a build's events as they happen. `report` consumes the event, and stops the build by failing. */
typedef struct {
    int (*report)(void *context, json_t *event);
    void *context;
} BuildProgress;

/* Starts zeroed, but for `progress`. */
typedef struct {
    Sandbox *sandbox;
    FiberGroup disk_guard;
    BuildProgress progress;
} Builder;

/* Boots from the draft's PART_DISK, which becomes the sandbox's. `spec` is left empty. */
int builder_start(Builder *builder, Node *node, SandboxSpec *spec, const Folder *draft, Error *err);

/* Removes the sandbox, if there is one. */
void builder_stop(Builder *builder);
#define _builder_ _cleanup_(builder_stop)

/* `content` is a file that holds a tar stream. For a copy that only makes its folder, it is -1. */
int builder_apply_layer(Builder *builder, int content, Error *err);
int builder_copy(Builder *builder, const Step *step, int content, Error *err);

/* Runs a RUN step, and then kills whatever that has left running. */
int builder_run(Builder *builder, const Step *step, usec_t timeout, Error *err);

/* Writes a tar stream of the files that the patterns in `sources` match, for another stage's COPY --from. */
int builder_export(Builder *builder, const json_t *sources, Upload *upload, Error *err);

/* Adds the gateway's CA to any new trust stores in the image, and flushes it. Returns a descriptor for the
 * image, which the caller closes. */
int builder_flush(Builder *builder, Error *err);
