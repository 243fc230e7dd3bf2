/* The sandbox in which a stage's steps run. It is like any other, with a policy, secrets and an audit log,
 * except that its disk is its whole root: the image that is being made. The host never reads that as a
 * filesystem. */
#pragma once

#include "node/node.h"
#include "store/build_cache.h"
#include "template/build/definition.h"

/* Takes a build's events as they happen, and consumes them. */
typedef struct {
    int (*tell)(void *context, json_t *event);
    void *context;
} BuildProgress;

typedef struct {
    Sandbox *sandbox;
    FiberGroup guard;
    BuildProgress progress;
} Builder;

/* Boots the draft's PART_DISK, and takes it. `spec` is left empty. */
int builder_start(Builder *builder, Node *node, SandboxSpec *spec, const Folder *draft, Error *err);
void builder_stop(Builder *builder);
#define _builder_ _cleanup_(builder_stop)

/* `content` is a tar stream; a copy may have -1 for none. */
int builder_apply_layer(Builder *builder, int content, Error *err);
int builder_copy(Builder *builder, const Step *step, int content, Error *err);

/* Whatever it leaves running is then killed. */
int builder_run(Builder *builder, const Step *step, usec_t timeout, Error *err);

int builder_gather(Builder *builder, const json_t *sources, Upload *upload, Error *err);

/* Makes whatever has come into the image trust the gateway, and writes it all out. Returns a descriptor for
 * the image. */
int builder_settle(Builder *builder, Error *err);
