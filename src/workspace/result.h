/* Fetches what a task has made of its workspace, into a scratch repository.
 *
 * The guest names a tree, and sends the objects in which it differs from the base. Objects are named by their
 * content, and the base's id is in the sandbox's record. So the guest can say anything of its own files, and
 * nothing false about those that it was given. What is shown and what is applied both come from this one
 * tree.
 *
 * If the guest has no git, all of its files are downloaded, and the tree is made here. Every call yields. */
#pragma once

#include "workspace/scratch.h"

/* Zero is a valid initial state. */
typedef struct {
    json_t *description;
    const char *sandbox; /* its id */
    Scratch *scratch;    /* borrowed */
    GitId base, tree;
    GitId head; /* the commit that was checked out at the start; may be empty */
    GitId tip;  /* the one that is now, if it was asked for; may be empty */
} TaskResult;

/* Opens `scratch`, unless another result has. */
int result_fetch(Scratch *scratch, const char *sandbox, bool with_commits, TaskResult *ret, Error *err);
void result_free(TaskResult *result);

/* The folder that the workspace came from, if this machine has it, or else NULL. */
const char *result_source(const TaskResult *result);

/* Returns a descriptor for a copy of a file in the guest, or fails with -ENOENT. */
int result_download(const TaskResult *result, const char *guest_path, Error *err);

/* Whether the task has changed any file. */
static inline bool result_has_changes(const TaskResult *result) {
    return !streq(result->base.hex, result->tree.hex);
}
