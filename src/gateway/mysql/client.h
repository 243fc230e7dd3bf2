/* The gateway as MySQL's client, and the exchange of packets with either side before the sign-in is over.
 * Whatever takes an Error yields. */
#pragma once

#include "gateway/database.h"
#include "gateway/mysql/packets.h"

#define MYSQL_NATIVE_PASSWORD "mysql_native_password"
#define MYSQL_CACHING_SHA2 "caching_sha2_password"

/* What follows MYSQL_MORE_DATA in that method. */
enum {
    MYSQL_SHA2_ACCEPTED = 3,
    MYSQL_SHA2_SEND_PASSWORD,
};

typedef struct {
    Conn *conn;
    uint8_t sequence; /* of the next packet, whichever side sends it */
    Buf body;         /* of the last one that was read */
} MysqlPeer;

/* Fails with -EBADMSG for a packet that is empty, too long or out of order. Yields. */
int mysql_peer_read(MysqlPeer *peer, usec_t deadline);

/* The caller sets `session`, and frees the rest with mysql_client_free(). */
typedef struct {
    Session *session;
    Upstream *upstream;
    MysqlPeer server;
    Buf greeting_body;
    MysqlGreeting greeting;
    MysqlErrorKind refusal; /* the server's, if any */
} MysqlClient;

/* Dials, and reads the greeting. It closes any earlier connection. */
int mysql_client_connect(MysqlClient *client, Error *err);

/* Starts TLS, and signs in with the session's secret and the guest's other choices. The server's OK is then
 * in `server.body`. */
int mysql_client_sign_in(MysqlClient *client, MysqlLogin login, Error *err);

void mysql_client_free(MysqlClient *client);
