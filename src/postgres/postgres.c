#include "postgres/postgres.h"

#include <libpq-fe.h>
#include <stdio.h>

#include "async/fiber.h"
#include "base/alloc.h"

#define STATEMENT_TIMEOUT (30 * SEC)
#define OUTAGE_MEMORY (200 * MSEC) /* for so long after a failure to connect, callers share that failure */

enum {
    MAX_PARAMETERS = 16,
    MAX_ATTEMPTS = 4, /* of a statement that the server has rolled back to end a deadlock */
    BINARY = 1,
};

/* From PostgreSQL's pg_type.dat. */
enum {
    TYPE_BOOL = 16,
    TYPE_INT8 = 20,
    TYPE_INT2 = 21,
    TYPE_INT4 = 23,
    TYPE_JSON = 114,
    TYPE_FLOAT8 = 701,
    TYPE_JSONB = 3802,
};

struct PgSession {
    PGconn *connection;
    ARRAY_OF(const char *) prepared; /* a statement's name is its index */
    SLIST_ENTRY(PgSession) link;
};

struct Postgres {
    char *url;
    size_t max_connections;
    Lock in_use;
    SLIST_HEAD(, PgSession) idle;
    usec_t outage_end;
    Error outage;
};

DEFINE_CLEANUP(PGresult *, PQclear)
DEFINE_CLEANUP(PQconninfoOption *, PQconninfoFree)

/* libpq's own message is not shown, as it quotes the URL, which may hold a password. */
int postgres_new(const char *url, size_t max_connections, Postgres **ret, Error *err) {
    _cleanup_(PQconninfoFreep) PQconninfoOption *options = PQconninfoParse(url, NULL);
    if (!options)
        return fail(err, -EINVAL,
                    "`database` is not a URL that libpq accepts; write it like "
                    "postgresql://airlock@db.example.com/airlock");
    *ret = NEW(Postgres);
    **ret = (Postgres){xstrdup(url), max_connections};
    return 0;
}

void pg_session_close(PgSession *session) {
    if (!session)
        return;
    PQfinish(session->connection);
    free((void *)session->prepared.items);
    free(session);
}

static PgSession *take_idle(Postgres *postgres) {
    PgSession *session = SLIST_FIRST(&postgres->idle);
    if (session)
        SLIST_REMOVE_HEAD(&postgres->idle, link);
    return session;
}

void postgres_free(Postgres *postgres) {
    if (!postgres)
        return;
    for (PgSession *session; (session = take_idle(postgres));)
        pg_session_close(session);
    free_wiped(postgres->url);
    free(postgres);
}

static Str option_named(const PQconninfoOption *options, const char *keyword, const char *variable) {
    while (options->keyword && !streq(options->keyword, keyword))
        options++;
    return str_from(options->val ?: getenv(variable));
}

void postgres_list_servers(const Postgres *postgres, Strv *addresses) {
    _cleanup_(PQconninfoFreep) PQconninfoOption *options = PQconninfoParse(postgres->url, NULL);
    const Str lists[] = {option_named(options, "host", "PGHOST"),
                         option_named(options, "hostaddr", "PGHOSTADDR")};
    FOR_EACH(list, lists) {
        Str hosts = *list, ports = option_named(options, "port", "PGPORT"), host, port = STR("");
        while (str_next(&hosts, ',', &host)) {
            if (ports.len > 0) /* one port serves for every host */
                str_next(&ports, ',', &port);
            Str number = port.len ? port : STR("5432");
            if (host.len > 0 && host.ptr[0] != '/' && host.ptr[0] != '@')
                strv_addf(addresses, str_has(host, ':') ? "[%.*s]:%.*s" : "%.*s:%.*s", STR_ARG(host),
                          STR_ARG(number));
        }
    }
}

static int unavailable(const char *why, Error *err) {
    return fail(err, ERR_UNAVAILABLE, "the fleet's database is unavailable (%.*s); try again in a moment",
                (int)MIN(strcspn(why, "\n"), 400), why);
}

static void ignore_notice(void *unused, const char *message) {
}

typedef struct {
    const char *url;
    PGconn *connection;
} Connecting;

/* On a thread, as libpq resolves names and reads files even when asked not to block. The URL comes last, so
 * that it overrides the rest. */
static int connect_now(void *argument) {
    Connecting *connecting = argument;
    connecting->connection = PQconnectdbParams(
        ARGV("connect_timeout", "keepalives_idle", "keepalives_interval", "tcp_user_timeout",
             "fallback_application_name", "client_encoding", "target_session_attrs", "dbname"),
        ARGV("5", "5", "1", "10000", "airlock", "UTF8", "read-write", connecting->url), true);
    return 0;
}

/* A commit that Airlock has acknowledged must be on disk, whatever the server's default is. The server is
 * also to notice a client that has been cut off, and end its locks. */
static const char session_settings[] =
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = "
    "'off';"
    "SET default_transaction_isolation = 'read committed'; SET jit = off;"
    "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_user_timeout = 10000";

int pg_session_open(Postgres *postgres, PgSession **ret, Error *err) {
    if (clock_now() < postgres->outage_end)
        return fail(err, ERR_UNAVAILABLE, "%s", postgres->outage.message);
    Connecting connecting = {postgres->url};
    int r = fiber_offload(connect_now, &connecting);
    _pg_session_ PgSession *session = NEW(PgSession);
    session->connection = connecting.connection;
    TRY(r);
    if (PQstatus(session->connection) != CONNECTION_OK || PQsetnonblocking(session->connection, true) < 0) {
        unavailable(PQerrorMessage(session->connection), &postgres->outage);
        postgres->outage_end = after(OUTAGE_MEMORY);
        return fail(err, ERR_UNAVAILABLE, "%s", postgres->outage.message);
    }
    PQsetNoticeProcessor(session->connection, ignore_notice, NULL);
    TRY(pg_session_run(session, session_settings, STATEMENT_TIMEOUT, err));
    *ret = TAKE(session);
    return 0;
}

static int await_result(PGconn *connection, usec_t deadline) {
    for (int unsent; (unsent = PQflush(connection)) > 0 || (unsent == 0 && PQisBusy(connection));) {
        TRY(fd_wait(PQsocket(connection), unsent ? POLLIN | POLLOUT : POLLIN, deadline));
        if (!PQconsumeInput(connection))
            break;
    }
    return PQstatus(connection) == CONNECTION_OK ? 0 : -ECONNRESET;
}

/* The classes are in the appendix "PostgreSQL Error Codes" of its manual. */
static int explain(const PGresult *result, Error *err) {
    const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE) ?: "08",
               *text = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY) ?: PQresultErrorMessage(result);
    if (streq(code, "40P01") || streq(code, "40001"))
        return fail(err, -EDEADLK, "another request changed the same things at the same time; try again");
    if (streq(code, "23505") || streq(code, "23503"))
        return fail(err, PG_CONFLICT, "another request changed the same things at the same time; try again");
    if (streq(code, "22021") || streq(code, "22P05"))
        return fail(err, -EINVAL, "the request has text that is not valid UTF-8; correct it");
    FOR_EACH(class, ((const char *[]){"08", "53", "57", "58", "25"}))
        if (strncmp(code, *class, 2) == 0)
            return unavailable(text, err);
    return fail(err, -EIO, "the fleet's database has refused a statement: %.400s (%s)", text, code);
}

/* Reads every result of what was sent, and gives the last. */
static int collect(PGconn *connection, bool was_sent, usec_t timeout, PGresult **ret, Error *err) {
    int failure = 0;
    for (usec_t deadline = after(timeout);;) {
        int r = was_sent ? await_result(connection, deadline) : -ECONNRESET;
        if (r < 0)
            return r == -ECANCELED
                       ? r
                       : unavailable(r == -ETIMEDOUT ? "it does not answer" : PQerrorMessage(connection),
                                     err);
        PGresult *result = PQgetResult(connection);
        if (!result)
            return failure;
        if (PQresultStatus(result) == PGRES_FATAL_ERROR && !failure)
            failure = explain(result, err);
        PQclear(*ret);
        *ret = result;
    }
}

static json_t *decode(Oid type, Str bytes) {
    Reader reader = {.rest = bytes};
    json_t *value = NULL;
    double real;
    switch (type) {
    case TYPE_BOOL:
        return json_boolean(read_u8(&reader));
    case TYPE_INT2:
        return json_integer((int16_t)read_u16(&reader));
    case TYPE_INT4:
        return json_integer((int32_t)read_u32(&reader));
    case TYPE_INT8:
        return json_integer((int64_t)read_u64(&reader));
    case TYPE_FLOAT8:
        memcpy(&real, &(uint64_t){read_u64(&reader)}, sizeof(real));
        return json_real(real);
    case TYPE_JSONB:
    case TYPE_JSON:
        json_parse(str_skip(bytes, type == TYPE_JSONB), JSON_DECODE_ANY, &value,
                   NULL); /* after its version */
        return value;
    default:
        return pg_bytes(bytes);
    }
}

static json_t *decode_rows(const PGresult *result) {
    json_t *rows = json_array();
    for (int i = 0; i < PQntuples(result); i++) {
        json_t *row = json_object();
        for (int j = 0; j < PQnfields(result); j++)
            if (!PQgetisnull(result, i, j))
                json_object_set_new_nocheck(
                    row, PQfname(result, j),
                    decode(PQftype(result, j),
                           (Str){PQgetvalue(result, i, j), (size_t)PQgetlength(result, i, j)}));
        json_array_append_new(rows, row);
    }
    return rows;
}

typedef struct {
    PgSession *session;
    const char *sql;
    const json_t *parameters;
    json_t **rows;
    Error *err;
    Postgres *pool; /* to take a session from, if there is none */
} Statement;

typedef struct {
    char text[24];
} StatementName;

static int prepare(const Statement *statement, StatementName *ret) {
    PgSession *session = statement->session;
    size_t index = 0;
    while (index < session->prepared.count && session->prepared.items[index] != statement->sql)
        index++;
    snprintf(ret->text, sizeof(ret->text), "s%zu", index);
    if (index < session->prepared.count)
        return 0;
    _cleanup_(PQclearp) PGresult *result = NULL;
    TRY(collect(session->connection, PQsendPrepare(session->connection, ret->text, statement->sql, 0, NULL),
                STATEMENT_TIMEOUT, &result, statement->err));
    ARRAY_PUSH(&session->prepared, statement->sql);
    return 0;
}

static bool send_prepared(const Statement *statement, const char *name) {
    const char *values[MAX_PARAMETERS] = {};
    int lengths[MAX_PARAMETERS] = {}, formats[MAX_PARAMETERS] = {};
    _strv_ Strv texts = {};
    size_t count = json_array_size(statement->parameters);
    assert(count <= MAX_PARAMETERS);
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_array_get(statement->parameters, i);
        if (json_is_string(value)) {
            values[i] = json_string_value(value);
            lengths[i] = (int)json_string_length(value);
            formats[i] = BINARY;
        } else if (!json_is_null(value)) {
            _buf_ Buf text = {};
            json_append(&text, value);
            strv_add(&texts, buf_str(&text));
            values[i] = texts.items[texts.count - 1];
        }
    }
    return PQsendQueryPrepared(statement->session->connection, name, (int)count, values, lengths, formats,
                               BINARY);
}

static int execute(void *argument) {
    const Statement *statement = argument;
    _cleanup_(PQclearp) PGresult *result = NULL;
    StatementName name;
    if (!statement->parameters) /* json_pack() refuses such text */
        return fail(statement->err, -EINVAL, "the request has text that is not valid UTF-8; correct it");
    TRY(prepare(statement, &name));
    TRY(collect(statement->session->connection, send_prepared(statement, name.text), STATEMENT_TIMEOUT,
                &result, statement->err));
    if (statement->rows)
        *statement->rows = decode_rows(result);
    return 0;
}

int pg_session_query(PgSession *session, const char *sql, json_t *parameters, json_t **rows, Error *err) {
    json_auto_t *owned = parameters;
    return fiber_shielded(execute, &(Statement){session, sql, owned, rows, err});
}

int pg_session_run(PgSession *session, const char *sql, usec_t timeout, Error *err) {
    _cleanup_(PQclearp) PGresult *result = NULL;
    return collect(session->connection, PQsendQuery(session->connection, sql), timeout, &result, err);
}

int pg_session_await_notification(PgSession *session, usec_t deadline, Error *err) {
    for (bool has_any = false;;) {
        if (!PQconsumeInput(session->connection))
            return unavailable(PQerrorMessage(session->connection), err);
        for (PGnotify *notification; (notification = PQnotifies(session->connection)); has_any = true)
            PQfreemem(notification);
        if (has_any)
            return 0;
        TRY(fd_wait(PQsocket(session->connection), POLLIN, deadline));
    }
}

/* A server says nothing to an idle connection, unless it is closing it. */
static bool is_reusable(const PgSession *session) {
    return PQtransactionStatus(session->connection) == PQTRANS_IDLE &&
           poll(&(struct pollfd){PQsocket(session->connection), POLLIN}, 1, 0) == 0;
}

static int query_on_pool(void *argument) {
    Statement *statement = argument;
    Postgres *postgres = statement->pool;
    _locked_ Lock *held = lock_hold_shared(&postgres->in_use, postgres->max_connections);
    _pg_session_ PgSession *session = NULL;
    while ((session = take_idle(postgres)) && !is_reusable(session))
        pg_session_close(session);
    TRY(session ? 0 : pg_session_open(postgres, &session, statement->err));

    statement->session = session;
    int r = -EDEADLK;
    for (unsigned attempt = 0; r == -EDEADLK && attempt < MAX_ATTEMPTS; attempt++)
        r = execute(statement);
    if (PQtransactionStatus(session->connection) == PQTRANS_IDLE) {
        SLIST_INSERT_HEAD(&postgres->idle, session, link);
        session = NULL;
    }
    return r == -EDEADLK ? ERR_UNAVAILABLE : r;
}

int pg_query(Postgres *postgres, const char *sql, json_t *parameters, json_t **rows, Error *err) {
    json_auto_t *owned = parameters;
    return fiber_shielded(query_on_pool, &(Statement){NULL, sql, owned, rows, err, postgres});
}

int pg_query_row(Postgres *postgres, const char *sql, json_t *parameters, json_t **row, Error *err) {
    json_auto_t *rows = NULL;
    TRY(pg_query(postgres, sql, parameters, &rows, err));
    if (row && json_array_size(rows) > 0)
        *row = json_incref(json_array_get(rows, 0));
    return json_array_size(rows) > 0;
}

json_t *pg_bytes(Str bytes) {
    return json_stringn_nocheck(bytes.len ? bytes.ptr : "", bytes.len);
}
