/* A sandbox's audit log on disk. Its first record gives the format's version. A record's `seq` is its place
 * after that one, and its `hash` covers it and all before it, so that no writer can choose either. */
#pragma once

#include "base/crypto.h"
#include "base/json.h"

#define AUDIT_CHAIN_SUFFIX ".chain"

/* Returns a descriptor that can only append. Makes the log if need be. */
int audit_log_open(const char *id, Error *err);

/* With its chain. It may block. */
void audit_log_remove(const char *id);

/* How far the chain reaches. */
typedef struct {
    uint64_t count, length;
    Sha256 hash;
} AuditHead;

typedef struct {
    int fd;
    Buf pending;
    AuditHead head; /* of the records that have been taken */
} AuditReader;

int audit_reader_open(const char *id, AuditReader *ret, Error *err);
void audit_reader_close(AuditReader *reader);
#define _audit_reader_ _cleanup_(audit_reader_close)

/* These return 1 with a record, or 0 if there is no more for now. */

/* Its bytes, valid until the next call. Never waits. */
int audit_reader_take(AuditReader *reader, Str *ret, Error *err);

/* What cannot be read is a record of the kind "damaged". */
int audit_reader_next(AuditReader *reader, json_t **ret, Error *err);
