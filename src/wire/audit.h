/* Appending to a sandbox's audit log, which its gateway and the server both do. The log is a JSON text
 * sequence (RFC 7464), so a record cut short by a full disk spoils no other. */
#pragma once

#include "base/json.h"

#define AUDIT_SEPARATOR "\x1e"

enum {
    AUDIT_MAX_RECORD = 32 * KIB,
    AUDIT_MAX_TEXT = 2 * KIB, /* of a path or a command line; the rest is cut */
};

/* Once a log is this long, its gateway stops forwarding. */
#define AUDIT_MAX_LOG (1 * GIB)

/* Cut to that length, and made safe. */
json_t *audit_text(Str text);

/* Consumes `fields`, and puts the time and `kind` in front of them. */
int audit_append(int fd, const char *kind, json_t *fields);
