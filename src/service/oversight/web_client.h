/* The server's own HTTP requests: to webhooks, to a collector, and to a provider of sign-ins. A connection is
 * kept for the next request to the same server. Redirects are not followed. */
#pragma once

#include "http/http1_io.h"
#include "service/service.h"

typedef struct {
    Service *service;
    bool is_operators; /* its URLs come from config.yaml, so they may lead to closed addresses */
    Conn conn;
    char origin[300]; /* that `conn` leads to */
} WebClient;

#define WEB_CLIENT(service_, is_operators_) ((WebClient){(service_), (is_operators_), CONN_CLOSED})

void web_client_close(WebClient *client);
#define _web_client_ _cleanup_(web_client_close)

typedef struct {
    unsigned status;
    usec_t retry_after; /* 0 unless the server has named a number of seconds */
    Buf body;
} WebResponse;

void web_response_free(WebResponse *response);
#define _web_response_ _cleanup_(web_response_free)

/* Fails unless `url` is one that a request can be sent to. The error does not quote it. */
int web_url_check(const char *url, Error *err);

/* `request` has the method and any fields. Any status is a success. Yields. */
int web_client_send(WebClient *client, const char *url, const HttpHead *request, Str body, WebResponse *ret,
                    Error *err);
