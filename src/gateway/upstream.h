/* The connections that one connection from the guest has led to. They are kept for its further requests,
 * and end with it. */
#pragma once

#include "async/fiber.h"
#include "http/http1.h"
#include "http/http2.h"
#include "policy/address.h"

typedef struct Flow Flow;

typedef struct Upstream {
    Conn conn;
    Address address;
    bool has_address; /* a company proxy does not tell */
    Http2 *http2;
    size_t users;
    LIST_ENTRY(Upstream) link;
} Upstream;

typedef struct {
    LIST_HEAD(, Upstream) list;
    bool is_dialling, speaks_http1;
    bool requires_http1;     /* the server has said so, in HTTP/2 */
    bool is_cleartext_http2; /* as the guest's is, which nothing could negotiate */
    Cond dialled;
} Upstreams;

/* A socket from the dialer. -EACCES is a refusal; any other error is a failure. */
int upstream_dial(Flow *flow, Upstream **ret, Error *err);
void upstream_close(Upstream *upstream);

/* One request's use of a connection. It must not move. */
typedef struct {
    Upstreams *pool;
    Upstream *upstream;
    HttpStream *stream;
    Http1Stream http1;
    bool is_reused;
} Carrier;

int carrier_open(Flow *flow, bool needs_http1, Carrier *carrier, Error *err);
void carrier_close(Carrier *carrier);

/* Whether the server has asked for HTTP/1.1 instead. Once the carrier is closed, the flow's requests use
 * that. */
bool carrier_requires_http1(const Carrier *carrier);

/* Whether the policy still allows their addresses. */
int upstreams_check(const Flow *flow, Error *err);
void upstreams_close(Upstreams *upstreams);
