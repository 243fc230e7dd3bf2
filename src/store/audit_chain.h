/* Seals audit logs, so that later edits can be detected. Each record's hash covers the record and the hash
 * before it. The last hash, the head, is stored in the database, which neither a gateway nor someone who
 * edits the log file can change. A head is stored only after the bytes that it covers have been flushed,
 * so a power cut can only lose records that were never sealed.
 *
 * A chain file beside the log holds the first 16 characters of each record's hash. It proves nothing; it
 * only helps to name the first bad record when verification fails.
 *
 * All of these calls yield. */
#pragma once

#include "store/database.h"

/* An SQL expression on a row of `sandboxes`: the bytes of the log's sealed records and of their chain
 * file. */
#define AUDIT_SEALED_SIZE "(audit_length + 16 * audit_count)"

/* Seals the next batch of appended records, and adds their size to `*size`. Returns 1 if there may be
 * more. Several fibers may call it for one log at once. */
int audit_chain_extend(sqlite3 *database, const char *id, uint64_t *size, Error *err);

/* Lists the sandboxes, other than removed ones, whose logs have unsealed records. */
int audit_chain_list_unsealed(sqlite3 *database, Strv *out, Error *err);

/* Gives {"intact", "records", "hash"}, plus "problem" if the log is not intact. */
int audit_chain_verify(sqlite3 *database, const char *id, json_t **ret, Error *err);
