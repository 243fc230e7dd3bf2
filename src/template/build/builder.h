/* The sandbox in which a stage's steps run. It is like any other, with a policy, secrets and an audit log,
 * except that its disk is its whole root: the image that is being made. The host never reads that as a
 * filesystem. Every function yields. */
#pragma once

#include "guest_client/build.h"
#include "node/node.h"
#include "store/build_cache.h"
#include "template/build/definition.h"

/* Gets a build's events as they happen. `report` consumes the event, and stops the build by failing. */
typedef struct {
    int (*report)(void *context, json_t *event);
    void *context;
} BuildProgress;

/* Reports a line of text that belongs to no step's output. */
int build_progress_note(const BuildProgress *progress, const char *format, ...) _printf_(2, 3);

/* Starts zeroed, but for `progress`. */
typedef struct {
    Sandbox *sandbox;
    FiberGroup disk_guard;
    BuildProgress progress;
    bool has_scratch;
} Builder;

/* Boots from the draft's PART_DISK, which becomes the sandbox's. If the draft also has a PART_IMAGE, the disk
 * is only a layer over that, as in other sandboxes. `spec` is left empty. */
int builder_start(Builder *builder, Node *node, SandboxSpec *spec, const Folder *draft, Error *err);

/* Removes the sandbox, if there is one. */
void builder_stop(Builder *builder);
#define _builder_ _cleanup_(builder_stop)

/* `content` is a file that holds a tar stream. For a copy that only makes its folder, it is -1. */
int builder_apply_layer(Builder *builder, int content, Error *err);
int builder_copy(Builder *builder, const CopyDestination *destination, int content, Error *err);

/* Mounts an empty drive of the disk's size at GUEST_BUILD_SCRATCH, unless that has been done. What is written
 * there is no part of the image, not even as free blocks. */
int builder_add_scratch(Builder *builder, Error *err);

/* As guest_mount_for_build(). The second removes the mounts. */
int builder_mount(Builder *builder, const Buf *list, Call *call, Error *err);
int builder_unmount(Builder *builder, Call *call, Error *err);

typedef struct {
    const json_t *argv;
    json_t *env;
    const char *user, *cwd;
    usec_t timeout;
    Hasher *printed; /* gets its stdout, which is otherwise reported; may be NULL */
} BuildCommand;

/* Runs a command, and then kills whatever that has left running. */
int builder_run(Builder *builder, const BuildCommand *command, Error *err);

/* Writes a tar stream of the files below `root` that `files` selects, or of all if that is NULL. Fails with
 * -EFBIG beyond `limit` bytes. */
int builder_export(Builder *builder, const char *root, const StepFiles *files, uint64_t limit, Upload *upload,
                   Error *err);

/* Adds the gateway's CA to any new trust stores in the image. */
int builder_trust_gateway(Builder *builder, Error *err);

/* Returns a descriptor for the image, which the caller closes. */
int builder_flush(Builder *builder, Error *err);
