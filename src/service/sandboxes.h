/* Creating, finding, listing and removing sandboxes. See service.h for the rules that all calls follow.
 *
 * A "description" is the JSON that docs/openapi.yaml calls a Sandbox. "Annotations" are a JSON object that an
 * API stores with a sandbox for its own use; forks inherit it. */
#pragma once

#include "service/sandbox_info.h"

/* The furthest ahead that an expiry can be. */
#define SANDBOX_MAX_TTL (3650 * DAY)

/* The timeout that a sandbox with one gets each time that it wakes. */
#define SANDBOX_TIMEOUT_ON_WAKING (5 * MINUTE)

typedef enum {
    FIND_AT_ONCE, /* even if it has not started yet */
    FIND_STARTED, /* waits until it has started, and fails if it could not */
    FIND_PRESENT, /* the same, but one that is being removed counts as not found */
} FindMode;

int service_get_sandbox(const Caller *caller, const char *id, FindMode mode, SandboxInfo *ret, Error *err);

/* Its description, with its "usage". */
int service_describe_sandbox(const Caller *caller, const char *id, json_t **ret, Error *err);

/* Lists are ordered by the time of creation, and then by id. Zero selects all that the caller sees. */
typedef struct {
    const json_t *labels; /* an array of KEY or KEY=VALUE, all of which must match */
    const char *after;    /* a cursor, CREATED,ID */
    size_t limit;
} SandboxQuery;

/* `info` is valid during the call, which must not yield. */
typedef void (*SandboxVisitor)(void *context, const SandboxInfo *info);

int service_list_sandboxes(const Caller *caller, const SandboxQuery *query, SandboxVisitor visit,
                           void *context, Error *err);

/* An array of descriptions. */
int service_describe_sandboxes(const Caller *caller, const SandboxQuery *query, bool with_usage, json_t **ret,
                               Error *err);

/* A timeout is an expiry that counts only while the guest is in memory, and starts anew when it wakes. */
typedef enum {
    ON_TIMEOUT_NONE, /* its expiry is not a timeout */
    ON_TIMEOUT_REMOVE,
    ON_TIMEOUT_SUSPEND,
} OnTimeout;

typedef struct {
    json_t *settings;       /* as the body of POST /v1/sandboxes */
    Str idempotency_key;    /* `ptr` is NULL if there is none */
    const json_t *original; /* the request as the client sent it, which a retry has to repeat */
    OnTimeout on_timeout;
    json_t *annotations; /* may be NULL */
    bool is_helper;      /* see volumes.h */
} CreateRequest;

/* A sandbox that has been admitted, and that its creator is waiting for. */
typedef struct Creation Creation;

/* Returns before the sandbox has started. Every success must be followed by creation_finish(). */
int service_create_sandbox(const Caller *caller, const CreateRequest *request, Creation **ret, Error *err);
const char *creation_id(const Creation *creation);
json_t *creation_describe(const Creation *creation);
json_t *creation_warnings(const Creation *creation); /* borrowed */
int creation_wait(Creation *creation, Error *err);

/* Frees the handle, and returns `result`, which says whether the client was told of the sandbox. If it was
 * not, and has no idempotency key with which to ask again, the sandbox is removed. */
int creation_finish(Creation *creation, int result);

/* A sandbox that was created with "leased" is removed when the last Lease on it is released. */
typedef struct Lease Lease;

/* `*held` is the lease that the client's connection has already, or NULL; it can have only one. The second
 * call does nothing for a sandbox that needs no lease. */
int service_take_lease(const Caller *caller, const char *id, Lease **held, Error *err);
int creation_take_lease(Creation *creation, Lease **held, Error *err);
void lease_release(Lease *lease);

int service_remove_sandbox(const Caller *caller, const char *id, Error *err);

/* Postpones its expiry, if it has one. */
int service_extend_sandbox(const Caller *caller, const char *id, usec_t more, json_t **description,
                           Error *err);
int service_set_expiry(const Caller *caller, const char *id, usec_t wall_time, Error *err);

/* Sets those members of its annotations, and stores them. */
int service_annotate(const Caller *caller, const char *id, json_t *members, Error *err);
