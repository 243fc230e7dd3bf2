/* A pool of connections to PostgreSQL, on libpq and fibers.
 *
 * `parameters` is a JSON array, which each call consumes. A string is sent as its bytes, so it suits text and
 * bytea; use pg_bytes() for bytes that are not text. An array or an object is sent as JSON. Each row of a
 * result is an object, without its NULL columns. Booleans, integers, doubles, text, bytea, json and jsonb can
 * be selected, and anything else must be cast.
 *
 * `sql` must be a string literal: it is prepared once on each connection, and known by its address.
 *
 * A statement runs to its end even if the caller is cancelled. If the server cannot be reached, or does not
 * answer in time, the call fails with ERR_UNAVAILABLE, and the statement may or may not have been committed.
 * Every call that takes an Error yields. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

/* A statement has broken a unique or a foreign key. */
#define PG_CONFLICT (-ENOTUNIQ)

typedef struct Postgres Postgres;

/* Makes no connection yet. libpq's variables and files apply. */
int postgres_new(const char *url, size_t max_connections, Postgres **ret, Error *err);

/* Every connection must have been released. */
void postgres_free(Postgres *postgres);
DEFINE_CLEANUP(Postgres *, postgres_free)

/* Adds HOST:PORT for each server that the URL names, other than a Unix socket. */
void postgres_list_servers(const Postgres *postgres, Strv *addresses);

/* One statement, in a transaction of its own. `rows` may be NULL. */
int pg_query(Postgres *postgres, const char *sql, json_t *parameters, json_t **rows, Error *err);

/* The same, for the first row. Returns 1, or 0 if there is none. `row` may be NULL. */
int pg_query_row(Postgres *postgres, const char *sql, json_t *parameters, json_t **row, Error *err);

json_t *pg_bytes(Str bytes);

/* One connection, for a transaction, a session's lock or notifications. */
typedef struct PgSession PgSession;

int pg_session_open(Postgres *postgres, PgSession **ret, Error *err);
int pg_session_query(PgSession *session, const char *sql, json_t *parameters, json_t **rows, Error *err);

/* Several statements with no parameters, which may take up to `timeout`. `sql` need not be a literal. */
int pg_session_run(PgSession *session, const char *sql, usec_t timeout, Error *err);

/* Waits for a notification on any channel that the session listens to. -ETIMEDOUT leaves it usable. */
int pg_session_await_notification(PgSession *session, usec_t deadline, Error *err);

/* Disconnects, which ends its transaction and its locks. */
void pg_session_close(PgSession *session);
DEFINE_CLEANUP(PgSession *, pg_session_close)
#define _pg_session_ _cleanup_(pg_session_closep)
