/* Which of a guest's SRV, TXT and MX lookups may be sent to a real name server.
 *
 * Such a query tells the name to whoever runs its zone, so it is held to the same policy as a connection.
 * The gateway and the dialer each ask this module, and neither relies on the other's answer. */
#pragma once

#include "policy/policy.h"

/* The values are those on the wire. */
typedef enum {
    RECORD_MX = 15,
    RECORD_TXT = 16,
    RECORD_SRV = 33,
} RecordType;

/* "MX", "TXT" or "SRV", and NULL for any other type. */
const char *record_type_name(uint64_t type);

/* Fails with -EACCES unless the policy lets a connection through to `name`, on some port and with no
 * approval. An SRV name, _SERVICE._PROTOCOL.HOST, also passes if HOST does, provided that no rule denies
 * either. `ret` gets the rule that allows it, which points into the policy. */
int policy_check_lookup(const Policy *policy, const Host *name, RecordType type, const Rule **ret,
                        Error *err);
