/* The server's state, in SQLite. A write survives the death of any process; after a power cut the last few
 * may be missing, unless they were flushed.
 *
 * Statements run on a thread, one at a time and in the order of the calls. So every query yields to other
 * fibers, and is finished even if its caller is cancelled. */
#pragma once

#include <sqlite3.h>

#include "base/json.h"

int database_open(const char *path, sqlite3 **ret, Error *err);
void database_close(sqlite3 *database);

/* Runs one statement. `parameters` is an array of strings, integers and nulls, and is consumed. If `rows`
 * is given it gets an array with one object for each row. */
int database_query(sqlite3 *database, const char *sql, json_t *parameters, json_t **rows, Error *err);

/* As that, with the text in `column` parsed as JSON. */
int database_query_documents(sqlite3 *database, const char *sql, json_t *parameters, const char *column,
                             json_t **rows, Error *err);

/* Runs one query on a database that no server has open, and changes no file. It blocks, and does not see what
 * a server that crashed has left in the write-ahead log. */
int database_peek(const char *path, const char *sql, json_t **rows, Error *err);

/* Makes the writes so far survive a power cut too. */
int database_flush(sqlite3 *database, Error *err);
