/* Reads and appends the records of a sandbox's audit log. The first record gives the format's version. The
 * reader computes each record's `seq` (its position after that first record) and its `hash` (which covers
 * it and every record before it), so no writer can forge either. Both continue across segments. */
#pragma once

#include "base/json.h"
#include "crypto/primitives.h"
#include "store/audit_segments.h"

/* Returns an append-only descriptor for the newest segment. Creates the log if it is missing. */
int audit_log_open(const char *id, Error *err);

/* Makes what has been appended survive a power cut. Yields. */
int audit_log_flush(const char *id, Error *err);

/* The end of a hash chain: the number of records and bytes that it covers, and the last hash. */
typedef struct {
    uint64_t count, length;
    Sha256 hash;
} AuditHead;

void audit_head_advance(AuditHead *head, Str record);

/* Parses the record that `head` ends with. Returns 0 for the log's first, which callers are not shown. */
int audit_record_decode(Str text, const AuditHead *head, json_t **ret, Error *err);

typedef struct {
    int fd;
    char id[64];
    AuditSpan span; /* of `fd` */
    Buf pending;
    AuditHead head; /* of the records read so far; set it before the first read to start elsewhere */
} AuditReader;

int audit_reader_open(const char *id, AuditReader *ret, Error *err);
void audit_reader_close(AuditReader *reader);
#define _audit_reader_ _cleanup_(audit_reader_close)

/* Both return 1 with a record, or 0 at the current end of the log. */

/* Gives the raw bytes, valid until the next call. It blocks, so call it on a worker thread. */
int audit_reader_take(AuditReader *reader, Str *ret, Error *err);

/* Gives the parsed record, which the caller owns. One that cannot be parsed has the kind "damaged".
 * Yields. */
int audit_reader_next(AuditReader *reader, json_t **ret, Error *err);
