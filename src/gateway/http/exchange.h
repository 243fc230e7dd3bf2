/* One request on an inspected connection. It is judged (admit.c), recorded, given its credentials (inject.c)
 * and written out afresh (forward.c), or else refused. */
#pragma once

#include "gateway/flow.h"
#include "gateway/redact/response.h"

typedef struct {
    Flow *flow;
    HttpStream *guest;
    HttpHead *request; /* with no credentials */
    Passage passage;
    bool wants_websocket;

    Buf body; /* the start of it, if that had to be read to judge or to sign it */
    GitPush push;
    Overrides overrides;
    size_t held; /* bytes of the body that were read for those */
    bool has_whole_body, is_push, has_sought_overrides;

    bool is_judged;
    usec_t began;     /* to be forwarded; a secret that was fresh then will do */
    Buf rule;         /* the text of the one that decided */
    json_t *approval; /* fields for the record, if it was asked for */
    Buf cure;
    Strv secrets; /* that it has been given */
    bool has_sought_form;
    JarRequest visit; /* its keeper is empty unless the host's cookies are kept */

    unsigned status; /* once the guest has had a final one */
    bool is_complete;
    uint64_t up, down;
} Exchange;

/* As Http2Service.serve. */
void exchange_serve(void *flow, HttpStream *guest, HttpHead *request, int trouble, const Error *why);

/* As flow_begin_record(), with its method and path. */
AuditRecord exchange_begin_record(const Exchange *exchange, const char *kind);

/* Adds its rule and its approval. */
void exchange_record_decision(const Exchange *exchange, AuditRecord *record);

/* Reads ahead until the body is whole, or exceeds `limit`, or the deadline passes. */
int exchange_read_body(Exchange *exchange, size_t limit, usec_t deadline, Error *err);

/* In all that follows, -EACCES is a refusal. */

int exchange_admit(Exchange *exchange, Error *err);

/* Fills in its `overrides`. That holds the whole body, which goes out only after the verdict. */
int exchange_read_overrides(Exchange *exchange, Error *err);

/* Whether what was admitted still would be. */
int exchange_check(void *exchange, Error *err);

/* Gets whatever its credentials need. Until the caller next waits, `*ret` and the visit can be applied. */
int exchange_choose_credentials(Exchange *exchange, Choice *ret, Error *err);
int exchange_check_credentials(const Exchange *exchange, Error *err);

int exchange_forward(Exchange *exchange, Error *err);
