/* Forking a sandbox into new ones.
 *
 * The parent is copied once into a draft folder, however many children there are, and runs on as soon as that
 * is done. Each child then starts from the draft as another sandbox would from its template. They all map the
 * same memory file, and so share the pages that they do not change. */
#pragma once

#include "sandbox/sandbox.h"

enum {
    MAX_FORKS = 256
};

int fork_check_count(json_int_t count, Error *err);

typedef struct {
    const char *key;          /* the id of the API key that asks, or empty */
    const json_t *key_policy; /* that key's policy if it has the agent role, or NULL */
    const char *checkpoint;   /* NULL for the parent as it is now */
    size_t count;
    struct Ticket *ticket; /* for the children's specs */
} ForkRequest;

/* Returns the children's descriptions once all are running. If any fails, none is left. Yields. */
int sandbox_fork(Sandbox *parent, const ForkRequest *request, json_t **ret, Error *err);
