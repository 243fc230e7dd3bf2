/* A sandbox's audit log, as records. The first gives the format's version. A record's `seq` is its place
 * after that one, and its `hash` covers it and all before it, so that no writer can choose either. Both run
 * on across segments. */
#pragma once

#include "base/json.h"
#include "crypto/primitives.h"
#include "store/audit_segments.h"

/* Returns a descriptor that can only append to the newest segment. Makes the log if need be. */
int audit_log_open(const char *id, Error *err);

/* Makes what has been appended survive a power cut. Yields. */
int audit_log_flush(const char *id, Error *err);

/* How far the chain reaches. */
typedef struct {
    uint64_t count, length;
    Sha256 hash;
} AuditHead;

typedef struct {
    int fd;
    char id[64];
    AuditSpan span; /* of `fd` */
    Buf pending;
    AuditHead head; /* of the records that have been taken; set it before the first to start elsewhere */
} AuditReader;

int audit_reader_open(const char *id, AuditReader *ret, Error *err);
void audit_reader_close(AuditReader *reader);
#define _audit_reader_ _cleanup_(audit_reader_close)

/* These return 1 with a record, or 0 if there is no more for now. */

/* Its bytes, valid until the next call. It blocks, so it is for a thread. */
int audit_reader_take(AuditReader *reader, Str *ret, Error *err);

/* What cannot be read is a record of the kind "damaged". Yields. */
int audit_reader_next(AuditReader *reader, json_t **ret, Error *err);
