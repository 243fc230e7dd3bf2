/* Sealing an audit log. The head of its hash chain is kept in the database, where neither a gateway nor an
 * edit of the log can reach it. A head is stored only after the bytes that it covers have been flushed, so
 * whatever a power cut takes from a log was never sealed.
 *
 * A file beside the log has the start of each record's hash, which serves only to say where a log that fails
 * went wrong. All of these calls yield. */
#pragma once

#include "store/database.h"

/* The bytes of a log's sealed records and of their hashes, as SQL on a row of `sandboxes`. */
#define AUDIT_SEALED_SIZE "(audit_length + 16 * audit_count)"

/* Seals some of what has been appended, and adds its size to `*size`. Returns 1 if there may be more. Several
 * fibers may be at it at once. */
int audit_chain_extend(sqlite3 *database, const char *id, uint64_t *size, Error *err);

/* The ids of the sandboxes, other than removed ones, whose logs go on past their heads. */
int audit_chain_list_unsealed(sqlite3 *database, Strv *out, Error *err);

/* {"intact", "records", "hash"}, and "problem" if it is not intact. */
int audit_chain_verify(sqlite3 *database, const char *id, json_t **ret, Error *err);
