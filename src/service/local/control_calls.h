/* How a node serves a control server's connection. Each call names the caller that it is for, and is done
 * through the same service as on one machine. docs/internals/fleet-design.md lists the calls. */
#pragma once

#include "member/admission.h"
#include "service/caller.h"

/* Takes over the connection, and returns when it has ended. Yields. */
void control_calls_serve(Service *service, Conn *conn);

/* The rest is for the handlers. */

typedef struct ControlLink ControlLink;

/* One call. */
typedef struct {
    ControlLink *link;
    Ticket ticket;
    Caller caller;
    Placement *placement; /* of the sandbox that it is about, or NULL */
    const char *id;       /* of that sandbox */
    json_t *arguments;
    PeerMessage *request, *reply; /* the reply's body starts as an empty object */
} ControlCall;

typedef enum {
    CALL_ON_SANDBOX = 1 << 0,
    CALL_COMMITS =
        1 << 1, /* its success is acknowledged only once the database has the sandbox's new state */
    CALL_CHANGES_SANDBOX = CALL_ON_SANDBOX | CALL_COMMITS,
    CALL_USES_TEMPLATES = 1 << 2, /* those in its "templates" are fetched first */
} ControlCallFlags;

typedef struct {
    const char *name;
    int (*handle)(ControlCall *call, Error *err);
    ControlCallFlags flags;
} ControlMethod;

/* Each ends with an empty entry. */
extern const ControlMethod sandbox_methods[], template_methods[];

/* Sets a member of the reply, and consumes `value`. Returns 0. */
int call_answer(ControlCall *call, const char *key, json_t *value);

/* Something that outlasts a call, until it is dropped or the connection ends. The first gives the reply its
 * "handle", and the second finds the one in the request. A control server makes one call on a handle at a
 * time. */
void call_keep(ControlCall *call, void *thing, void (*close)(void *thing));
int call_find_kept(const ControlCall *call, void (*close)(void *thing), void **ret, Error *err);
