/* What oversight needs from a backend: somewhere to keep its records, and a way out to the network.
 * service/backend.h says what a backend is. Every call that takes an Error yields. */
#pragma once

#include "policy/host.h"
#include "service/caller.h"
#include "store/audit_log.h"

/* The feed has an entry for each run of records that has been added to any log, in the order in which they
 * were sealed. An entry is {"position", "time", "tenant", "count", "hash", "end"}. "count" and "hash" are its
 * log's head before the run, and "end" the count after it. That of a sandbox's log also has "sandbox", "name"
 * and "key". That of an admin log has its one "record". */
typedef struct {
    const char *tenant; /* NULL for all */
    uint64_t position;  /* the first that is wanted */
    usec_t since;
    bool only_admin;
} FeedRange;

/* Gives the next few entries. Their number is the backend's choice. */
int backend_list_feed(Service *service, const FeedRange *range, json_t **entries, Error *err);

/* Gives the next few of an entry's records, from `head` on, as their "lengths" and their "records". */
int backend_read_entry(Service *service, json_t *entry, const AuditHead *head, json_t **ret, Error *err);

/* Gives {"tenant", "position"} for each tenant that has entries after that position. */
int backend_list_feed_growth(Service *service, uint64_t position, json_t **rows, Error *err);

/* With `tenant`, it first enters what that tenant's sandboxes have recorded until now. */
int backend_find_feed_end(Service *service, const char *tenant, uint64_t *ret, Error *err);

/* Gives {"count", "hash"}, or leaves `*ret` alone if the tenant's admin log is empty. */
int backend_get_admin_head(Service *service, const char *tenant, json_t **ret, Error *err);

/* Returns 0 if the log is no longer at `before`. */
int backend_append_admin(Service *service, const char *tenant, const AuditHead *before,
                         const AuditHead *after, const char *record, Error *err);

/* A subscription follows the feed, and sends it somewhere. It is {"id", "tenant", "name", "settings",
 * "progress"}, where the last two are objects. The addition returns 0 if the tenant has that name already, or
 * `most` others. The removal returns 0 if there is none. */
int backend_add_subscription(Service *service, const json_t *subscription, unsigned most, Error *err);
int backend_remove_subscription(Service *service, const char *tenant, const char *name, Error *err);
int backend_list_subscriptions(Service *service, const char *tenant, json_t **rows, Error *err);

/* Gives those that this server is to run, and when it has to ask again, which may be NEVER. */
int backend_claim_subscriptions(Service *service, json_t **rows, usec_t *deadline, Error *err);

/* Returns 0 if the subscription is gone, or another server runs it now. */
int backend_save_progress(Service *service, const char *id, const json_t *progress, Error *err);

/* A queue of spans that have yet to be exported. Past `most` batches, the oldest go. A row is {"id",
 * "spans"}.
 */
int backend_queue_spans(Service *service, const char *spans, uint64_t most, Error *err);
int backend_list_spans(Service *service, json_t **rows, Error *err);
int backend_remove_spans(Service *service, const json_t *ids, Error *err);

/* Returns a socket. Unless the operator has named the server, the addresses that are closed to guests are
 * closed here too. */
int backend_dial(Service *service, const Host *host, uint16_t port, bool is_operators, Error *err);

/* Appends the CAs that are trusted for remote servers, in PEM. */
int backend_read_roots(Service *service, Buf *out, Error *err);

/* Each backend has one of these, which starts as zeroes. */
typedef struct Oversight Oversight;
Oversight **backend_oversight(Service *service);
