/* The API server's connections: listening, accepting, limiting them for each key and tenant, and closing them
 * when a key or a console session ends. Each connection has a fiber, which runs the Server's `serve`.
 *
 * Nothing here yields. */
#pragma once

#include "api/console/tokens.h"
#include "async/conn.h"
#include "async/expiry_timer.h"
#include "async/rate_limit.h"
#include "service/sandboxes.h"

typedef struct Server Server;

/* One connection. It lives on its fiber's stack. */
typedef struct Client {
    Server *server;
    Conn conn;
    Role role;                                     /* that the connection itself proves */
    char key[KEY_ID_SIZE], tenant[TENANT_MAX + 1]; /* that it counts against */
    char session[16];                              /* of the console, if its latest request came from one */
    bool is_forwarded; /* by another control server, so its TLS is not the client's */
    Lease *lease;      /* released when the connection ends */
    LIST_ENTRY(Client) link;
} Client;

struct Server {
    Service *service;
    void (*serve)(Client *client); /* answers requests until the connection ends */
    bool is_background;            /* a client started it, and it exits once idle */

    SSL_CTX *tls; /* NULL for plain HTTP; replaced when the certificate is */
    LIST_HEAD(, Client) clients;
    FiberGroup tasks; /* stopped before the service is closed */
    bool listens_on_tcp;
    bool url_is_published; /* to programs that cannot start a server, so it does not exit once idle */

    ConsoleTokens console_tokens;
    ExpiryTimer console_expiry;

    uint64_t responses[6]; /* by the first digit of their status */
    uint64_t refusals;     /* for want of room */
    RateLimit request_log;
};

static inline bool client_has_tls(const Client *client) {
    return client->conn.tls && !client->is_forwarded;
}

void server_listen_on_socket(Server *server);

/* Does nothing if the server is listening there already. */
int server_listen_on_tcp(Server *server, Error *err);

/* Fails if the key or the tenant has all the connections that it may. In the place of a key's id, `key` may
 * be that of a console session or a sandbox. */
int client_count_against(Client *client, const char *tenant, const char *key, Error *err);

/* Ends the connections and the console sessions of a key that has been removed, or has expired. */
void server_disconnect_key(Server *server, const char *key, const Client *except);

void server_disconnect_ended_sessions(Server *server);

/* The names that the server gives out for itself. Under TLS, its certificate covers them. */

/* Appends the API's URL, with no path. Unless the server knows a better name, it works only on this host. */
void server_put_url(Buf *out, const Server *server);

/* The domain under which guests' ports have their host names. */
const char *server_port_domain(const Server *server);
uint16_t server_tcp_port(void);
