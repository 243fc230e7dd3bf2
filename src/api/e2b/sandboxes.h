/* E2B's routes for a sandbox's lifecycle. What E2B calls paused is suspended in Airlock. Every handler
 * yields.
 *
 * What only this API needs to know about a sandbox is in its annotations:
 *
 *     "metadata", "network", "allowInternetAccess"    as the client gave them
 *     "autoResume"         traffic resumes it
 *     "autoPauseMemory"    a pause at its timeout keeps its memory
 *     "boots"              its next resume boots it from its disk
 *
 * A sandbox that was created through /v1 has no "autoResume". */
#pragma once

#include "api/request.h"
#include "service/sandboxes.h"

int e2b_create_sandbox(Request *request, Error *err);
int e2b_get_sandbox(Request *request, Error *err);
int e2b_list_sandboxes(Request *request, Error *err);
int e2b_kill_sandbox(Request *request, Error *err);

int e2b_connect(Request *request, Error *err);
int e2b_set_timeout(Request *request, Error *err);
int e2b_pause(Request *request, Error *err);
int e2b_fork(Request *request, Error *err);
int e2b_set_network(Request *request, Error *err);

/* The sandbox that the path names, once it has started. One that is being removed is not found. Yields. */
int e2b_find_sandbox(const Request *request, SandboxInfo *ret, Error *err);

/* Borrowed, and NULL if it is absent. */
static inline json_t *e2b_annotation(const SandboxInfo *sandbox, const char *key) {
    return json_object_get(sandbox->annotations, key);
}
