/* Appending to a sandbox's audit log, which its gateway and the server both do. The log is a JSON text
 * sequence (RFC 7464), so a record cut short by a full disk spoils no other. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

#define AUDIT_SEPARATOR "\x1e"

enum {
    AUDIT_MAX_RECORD = 32 * KIB,
    AUDIT_MAX_TEXT = 2 * KIB, /* of a path or a command line; the rest is cut */
};

/* A gateway cannot write past this, and then forwards nothing. The server gives it a new segment long before,
 * so the rest is for a time without a server. */
#define AUDIT_MAX_SEGMENT (1 * GIB)

/* Cut to that length, and made safe. */
json_t *audit_text(Str text);

/* Consumes `fields`, and puts the time and `kind` in front of them. */
int audit_append(int fd, const char *kind, json_t *fields);

/* The same in steps, which for the records of every request is far cheaper than JSON values are. Keys need no
 * escaping. */
typedef struct {
    Buf text;
} AuditRecord;

AuditRecord audit_record_begin(const char *kind);

/* As audit_text() would have it. */
void audit_record_text(AuditRecord *record, const char *key, Str text);
void audit_record_number(AuditRecord *record, const char *key, uint64_t number);

/* Consumes `fields`, which may be NULL. */
void audit_record_fields(AuditRecord *record, json_t *fields);

/* Consumes the record. */
void audit_record_end(AuditRecord *record, Buf *lines);
int audit_write(int fd, Str lines);
