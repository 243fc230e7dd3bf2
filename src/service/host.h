/* The installation as a whole: its status, events, metrics and disk space, and the operator's repairs. See
 * service.h for the rules that all calls follow. */
#pragma once

#include "service/sandboxes.h"

/* The VMM that new sandboxes get. Its name and its isolation are static strings. */
typedef struct {
    const char *vmm, *isolation;
    bool is_fleet; /* then it is the least isolating VMM that a node has */
} HostStatus;

int service_get_status(const Caller *caller, HostStatus *ret, Error *err);

/* The "seq" of the latest event. */
uint64_t service_last_event(const Caller *caller);

/* Waits for the first event after `*cursor` that the caller may see, and moves the cursor to it. Events that
 * are no longer kept give one {"seq", "gap": true}. */
int service_next_event(const Caller *caller, uint64_t *cursor, json_t **ret, Error *err);

/* `usage` is as in a sandbox's description. Both are valid during the call, which must not yield. */
typedef void (*UsageReporter)(void *context, const SandboxInfo *info, const json_t *usage);

/* Measures each sandbox that the caller sees. `*counts` gets an object with the number in each state. */
int service_measure_sandboxes(const Caller *caller, UsageReporter report, void *context, json_t **counts,
                              Error *err);

/* [{"template", "tenant", "ready"}]. */
int service_list_pools(const Caller *caller, json_t **ret, Error *err);

/* {NAME: {"seconds", "count"}}: where the time of starts and removals has gone, for all tenants together. It
 * is empty on a control server, which starts no sandbox itself. */
int service_list_spans(const Caller *caller, json_t **ret, Error *err);

/* Appends {"items", "free_bytes"} as text, since it can be too large to write out on the event loop. */
int service_measure_space(const Caller *caller, Buf *json, Error *err);

/* {"unknown": [ID], "unreadable": [ID]}: the sandboxes that the database has lost track of. */
int service_list_lost_sandboxes(const Caller *caller, json_t **ret, Error *err);

/* Writes their rows again from their folders, and gives their descriptions. */
int service_recover_sandboxes(const Caller *caller, json_t **ret, Error *err);

/* Puts, gets and deletes an object in the store, and gives the store's name. -ENOENT if there is none. */
int service_check_store(const Caller *caller, const char **ret, Error *err);

/* Stops the server, and leaves the sandboxes running. */
int service_shut_down(const Caller *caller, Error *err);
