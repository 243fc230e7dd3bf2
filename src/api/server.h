/* The server: the HTTP API on one side, and the fleet of sandboxes on the other. */
#pragma once

#include "api/console/tokens.h"
#include "async/conn.h"
#include "async/rate_limit.h"
#include "service/caller.h"

typedef struct {
    const Config *config;
    const VmmDriver *driver;
    bool background; /* a client started it, and it exits once idle */
} ServerOptions;

typedef struct Server Server;

/* One connection. */
typedef struct Client {
    Server *server;
    Conn conn;
    Role role;                            /* that the connection itself vouches for */
    char key[16], tenant[TENANT_MAX + 1]; /* that it counts against */
    char session[16];                     /* of the console, if its latest request came from one */
    Sandbox *leased;
    LIST_ENTRY(Client) link;
} Client;

struct Server {
    const ServerOptions *options;
    Node node;
    SSL_CTX *tls; /* NULL for plain HTTP; replaced when the certificate is */
    LIST_HEAD(, Client) clients;
    ConsoleTokens passes;
    Cond key_added;
    bool has_new_key; /* since key_expiry.c last looked */
    FiberGroup tasks;
    int signals;
    bool port_is_open;
    bool url_is_published; /* to programs that cannot start a server, so it does not exit once idle */
    uint64_t responses[6]; /* by the first digit of their status */
    RateLimit logged;
};

int server_main(const ServerOptions *options, Error *err);

/* Starts to take connections over TCP, if it does not already. */
int server_listen_on_tcp(Server *server, Error *err);

/* Fails if the key or the tenant has all the connections that it may. */
int client_count_against(Client *client, const char *tenant, const char *key, Error *err);

/* For a key that has been removed, or has expired. */
void server_disconnect_key(Server *server, const char *key, const Client *except);

void server_disconnect_ended_sessions(Server *server);
