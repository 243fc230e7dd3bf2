/* Forks. The parent is read out once, however many children there are, and they all map the one memory file.
 */
#pragma once

#include "sandbox/sandbox.h"

enum {
    MAX_FORKS = 256
};

int fork_check_count(json_int_t count, Error *err);

typedef struct {
    const char *key;          /* the id of the key that asks, or empty */
    const json_t *key_policy; /* its policy if it is an agent's, or NULL */
    const char *checkpoint;   /* NULL for the present */
    size_t count;
} ForkRequest;

/* Returns once all are running, with their descriptions; if any fails, none is left. */
int sandbox_fork(Sandbox *parent, const ForkRequest *request, json_t **ret, Error *err);
