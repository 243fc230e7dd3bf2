/* The gateway as PostgreSQL's client. Everything here yields. */
#pragma once

#include "gateway/database.h"

/* The caller sets `session`, and frees the rest with pg_client_free(). */
typedef struct {
    Session *session;
    Conn *conn;       /* the flow's pool owns it */
    Buf welcome;      /* what the server said that the guest must hear too */
    Buf cancel_key;   /* the body of BackendKeyData */
    char sqlstate[6]; /* of the server's refusal, if any */
} PgClient;

/* Dials, and starts TLS. Fails unless the certificate verifies, or else `may_be_unverified`. */
int pg_client_connect(PgClient *client, bool may_be_unverified, Error *err);

/* Sends the guest's startup message, signs in with the session's secret, and waits until the server is ready.
 */
int pg_client_sign_in(PgClient *client, Str startup, Error *err);

void pg_client_free(PgClient *client);
