/* Looks up SRV, TXT and MX records for a gateway.
 *
 * The result is a list of records, each a 16-bit length and then its RDATA (RFC 1035 §3.3, RFC 2782). They
 * are written afresh, with no compressed names, so the gateway can copy them into an answer without parsing
 * anything that a name server wrote. */
#pragma once

#include "config/config.h"
#include "policy/lookup.h"

/* In base64 this still fits in one message to a gateway. */
#define RECORDS_MAX_SIZE (8 * KIB)

/* Appends the list, which is empty if the name has no such records. Fails with -ENOENT if the name does not
 * exist. Yields. */
int records_look_up(const EgressConfig *egress, const Host *name, RecordType type, Buf *out, Error *err);

/* The same from a name server's reply. */
int records_parse(Str reply, RecordType type, Buf *out, Error *err);
