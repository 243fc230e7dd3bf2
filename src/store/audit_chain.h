/* Sealing an audit log. The head of its hash chain is kept in the database, where neither a gateway nor an
 * edit of the log can reach it. A file beside the log has the start of each record's hash, which serves only
 * to say where a log that fails went wrong. */
#pragma once

#include "store/database.h"

/* Seals some of what has been appended, and never waits. Returns 1 if there may be more. */
int audit_chain_extend(sqlite3 *database, const char *id, Error *err);
int audit_chain_catch_up(sqlite3 *database, const char *id, Error *err);

/* {"intact", "records", "hash"}, and "problem" if it is not intact. */
int audit_chain_verify(sqlite3 *database, const char *id, json_t **ret, Error *err);
