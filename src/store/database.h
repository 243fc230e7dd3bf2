/* The server's SQLite database. A write survives the death of any process. A power cut may lose the last
 * few writes, unless they were flushed.
 *
 * Statements run on a worker thread, one at a time and in the order of the calls. So every query yields to
 * other fibers, and runs to its end even if the caller is cancelled. */
#pragma once

#include <sqlite3.h>

#include "base/home.h"
#include "base/json.h"

#define DATABASE_PATH HOME_STATE "/state.db"

/* Creates the database if it is missing, and migrates it to the current schema. */
int database_open(const char *path, sqlite3 **ret, Error *err);
void database_close(sqlite3 *database);

/* Runs one statement. `parameters` is an array of strings, integers and nulls, which this call frees.
 * Unless `rows` is NULL, it gets an array with one object for each row. */
int database_query(sqlite3 *database, const char *sql, json_t *parameters, json_t **rows, Error *err);

/* Like database_query(), but parses the text in `column` as JSON. */
int database_query_documents(sqlite3 *database, const char *sql, json_t *parameters, const char *column,
                             json_t **rows, Error *err);

/* Writes a copy of it, as it is when the call ends, to a new file. Other queries go on meanwhile. Yields. */
int database_copy(sqlite3 *database, const char *path, Error *err);

/* Runs one query on a database that no server has open, and changes no file. It blocks, and does not see what
 * a server that crashed has left in the write-ahead log. */
int database_peek(const char *path, const char *sql, json_t **rows, Error *err);

/* Whether the last server left a write-ahead log behind, which it does only if it crashed. */
bool database_was_left_open(void);

/* Makes all writes so far survive a power cut. Yields. */
int database_flush(sqlite3 *database, Error *err);
