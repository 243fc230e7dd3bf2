/* Lets a reader begin far into an audit log, where it could not otherwise know a record's `seq` and `hash`. A
 * file beside the log has the head of the chain after every 256th record. It proves nothing, and any of it
 * may be missing, which costs only time. These calls block. */
#pragma once

#include "base/clock.h"
#include "store/audit_log.h"

/* Adds `head` to `out` if the index is to have it. */
void audit_index_collect(Buf *out, const AuditHead *head);

/* Stores what was collected from the records after the first `count`, which must have been flushed. */
void audit_index_store(const char *id, uint64_t count, Str collected);

/* Which records a reader does not want. Zero wants them all. */
typedef struct {
    uint64_t after; /* those up to this `seq` */
    usec_t since;   /* those from before this time */
    uint64_t tail;  /* those that are followed by this many */
} AuditStart;

/* Gives a head that no wanted record comes before. Returns whether `tail` has moved it. */
bool audit_index_find(const char *id, AuditStart start, AuditHead *ret);
