/* An exchange is one request on an inspected connection, with its response. This module has its state, the
 * read-ahead of its body, and its audit records. proxy.c owns each exchange, and takes it through
 * authorize.h and then forward.h, which calls prepare_credentials.h.
 *
 * In all of those, -EACCES means that the request is refused, and any other error that it failed. */
#pragma once

#include "gateway/credentials/inject.h"
#include "gateway/flow.h"

typedef struct {
    Flow *flow;
    HttpStream *guest;
    HttpHead *request; /* never holds a secret; those go into a copy */
    InFlight in_flight;
    bool wants_websocket;

    Buf body; /* the part that was read ahead, to authorize or to sign the request */
    GitPush push;
    Overrides overrides;
    size_t held; /* bytes that were read ahead to find method overrides */
    bool has_whole_body, is_push, has_read_overrides;
    bool only_downloads; /* see git_batch_only_downloads() */

    bool is_authorized;
    usec_t began;     /* when forwarding began; a secret that was fresh then may be used */
    Buf rule;         /* the text of the rule that decided */
    json_t *approval; /* audit fields, if approval was requested */
    Buf missing_rule; /* one that would allow a denied request */
    Strv secrets;     /* the names of those that were added to the request */
    bool has_read_form;
    JarRequest jar_request; /* its `owner` is empty unless the host's cookies are kept */

    unsigned status;   /* 0 until the guest has been sent a final status */
    bool is_complete;  /* the guest has been sent the whole response */
    uint64_t up, down; /* bytes of the request's and the response's bodies */
} Exchange;

/* Like flow_begin_record(), and adds the method and the path. */
AuditRecord exchange_begin_record(const Exchange *exchange, const char *kind);

/* Adds the deciding rule and any approval to `record`. */
void exchange_record_decision(const Exchange *exchange, AuditRecord *record);

/* Reads ahead into `body` until it is complete or exceeds `limit`, or the deadline passes. Yields. */
int exchange_read_body(Exchange *exchange, size_t limit, usec_t deadline, Error *err);

/* Looks for a `_method` field in the body, and fills in `overrides`. This buffers the whole body. Yields. */
int exchange_read_overrides(Exchange *exchange, Error *err);

void exchange_free(Exchange *exchange);
