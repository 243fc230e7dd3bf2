/* A sandbox's audit log on disk. Its first record gives the format's version, and a record's `seq` is its
 * place after that one, so that no writer can choose it. */
#pragma once

#include "base/json.h"

/* Returns a descriptor that can only append. Makes the log if need be. */
int audit_log_open(const char *id, Error *err);
void audit_log_remove(const char *id);

typedef struct {
    int fd;
    Buf pending;
    uint64_t position; /* how many records have been taken, the first among them */
    bool at_end;
} AuditReader;

int audit_reader_open(const char *id, AuditReader *ret, Error *err);
void audit_reader_close(AuditReader *reader);

/* Returns 1 with a record, or 0 at the end. What cannot be read is a record of the kind "damaged". */
int audit_reader_next(AuditReader *reader, json_t **ret, Error *err);
