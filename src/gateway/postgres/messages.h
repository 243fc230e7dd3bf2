/* PostgreSQL's frontend/backend protocol, version 3, as far as the gateway reads and writes it. No I/O. */
#pragma once

#include "gateway/statement.h"

enum {
    PG_HEADER_SIZE = 5,     /* a type and a length; a client's first message has only the length */
    PG_MAX_STARTUP = 10000, /* as the server has it */
    PG_MAX_NAME = 63,       /* the server cuts a longer name */
};

/* In place of a version, in a client's first message. */
enum {
    PG_CANCEL_REQUEST = 80877102,
    PG_SSL_REQUEST,
    PG_GSSENC_REQUEST,
};

/* What a message of the type 'R' asks for. */
enum {
    PG_AUTH_OK = 0,
    PG_AUTH_CLEARTEXT = 3,
    PG_AUTH_MD5 = 5,
    PG_AUTH_SASL = 10,
    PG_AUTH_SASL_CONTINUE,
    PG_AUTH_SASL_FINAL,
};

/* It points into the message, where a NUL follows each name. */
typedef struct {
    Str user, database;
    bool reads_all; /* physical replication, which ignores the database */
} PgStartup;

/* `body` follows the length. Refuses whatever the server might read differently, so that the message can be
 * passed on as it is. */
int pg_parse_startup(Str body, PgStartup *ret, Error *err);

/* A string that ends with a NUL. */
Str pg_read_string(Reader *reader);

/* With no `type`, a client's first message. */
void pg_put_message(Buf *out, char type, Str body);

/* A field of an ErrorResponse: 'C' for its SQLSTATE, or 'M' for its message. Empty if it has none. */
Str pg_error_field(Str body, char field);
void pg_put_error(Buf *out, const char *sqlstate, const char *message);

/* Follows the messages of a client that has signed in. Zero is the initial state. */
typedef struct {
    uint64_t left; /* of the current message */
} PgScanner;

/* Takes bytes of at most one message, and returns how many: 0 if it needs more, or -EBADMSG. If they begin a
 * Query or a Parse, `*ret` has its text. Parameters are in other messages. */
int pg_scan(PgScanner *scanner, Str bytes, Statement *ret);
