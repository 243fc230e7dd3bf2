/* Writes records to a sandbox's audit log, as its gateway and the server both do. The log is a JSON text
 * sequence (RFC 7464), so a record cut short by a full disk corrupts no other. Nothing here yields. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

#define AUDIT_SEPARATOR "\x1e"

enum {
    AUDIT_MAX_RECORD = 32 * KIB,
    AUDIT_MAX_TEXT = 2 * KIB,      /* of a path or a command line; the rest is cut */
    AUDIT_MAX_STATEMENT = 4 * KIB, /* of SQL, or of a command over SSH */
    AUDIT_MAX_REFS = 8,
};

/* A gateway cannot write past this, and then forwards nothing. The server gives it a new segment long before,
 * so the headroom is for when the server is down. */
#define AUDIT_MAX_SEGMENT (1 * GIB)

/* A JSON string of `text`, cut to AUDIT_MAX_TEXT and sanitised. */
json_t *audit_text(Str text);

/* Consumes `fields`, and puts the time and `kind` in front of them. */
int audit_append(int fd, const char *kind, json_t *fields);

/* Builds a record as text, which is far cheaper than JSON values for the record that every request makes.
 * Keys must need no escaping. */
typedef struct {
    Buf text;
} AuditRecord;

AuditRecord audit_record_begin(const char *kind);

/* Cuts and sanitises as audit_text() does. */
void audit_record_text(AuditRecord *record, const char *key, Str text);
void audit_record_number(AuditRecord *record, const char *key, uint64_t number);

/* Keeps line breaks, and cuts to AUDIT_MAX_STATEMENT. If it does, or `is_cut` says that the caller has, it
 * adds "cut". */
void audit_record_statement(AuditRecord *record, const char *key, Str text, bool is_cut);

/* Consumes `fields`, which may be NULL. */
void audit_record_fields(AuditRecord *record, json_t *fields);

/* Consumes the record, and appends it to `lines`, for audit_write(). */
void audit_record_end(AuditRecord *record, Buf *lines);
int audit_write(int fd, Str lines);
