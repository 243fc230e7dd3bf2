/* The gateway is the only thing that a guest's network reaches. It answers every DNS query and accepts
 * every TCP connection, applies the sandbox's policy, adds secrets to requests and removes them from
 * responses. This header has the state that all of its modules share.
 *
 * A connection passes through these modules:
 *   connection.c   checks the host and port, and chooses between relaying and inspecting
 *   probe.c        finds out whether the port has a web server, if the policy does not say
 *   tunnel.c       relays bytes without reading them
 *   tls/           terminates the guest's TLS, and verifies the upstream's
 *   protocols.c    hands an inspected connection to one of the next two
 *   http/          authorizes and forwards each request
 *   ssh/, postgres/, mysql/   sign in for the guest, and authorize what it does, through session.c
 *   credentials/   puts secrets and session cookies into a request
 *   redact/        takes them out of the response
 *   upstream.c     gets sockets from the dialer, and reuses them
 *
 * The process cannot create a socket or open a file. The server passes it the policy, the audit log, the
 * name table, the budget counters, the cookie file, and one socket each to the dialer and the vault. Until
 * then it accepts nothing, and it never forwards what it cannot record.
 *
 * The policy and the credentials can be replaced whenever a fiber yields, so never keep a pointer into
 * them across a call that yields. */
#pragma once

#include "async/expiry_timer.h"
#include "async/rate_limit.h"
#include "gateway/audit_writer.h"
#include "gateway/credentials/cookies.h"
#include "gateway/in_flight.h"
#include "gateway/tls/handshake.h"
#include "policy/verdict.h"
#include "protocol/budget_usage.h"
#include "protocol/node_lease.h"
#include "protocol/rpc.h"

typedef struct {
    Policy policy;
    Credentials credentials;
    Cookies cookies;
    char *ssh_host_key;   /* for the guest; NULL until the sandbox has had an SSH key */
    bool has_credentials; /* the current vault connection has sent them */
    bool is_configured;   /* by the current server connection */
    AuditWriter audit;
    int names; /* the name table; see dns/name_table.h */
    int server_fd;
    LeasedBudget *budget;        /* only its `spent` exists outside a fleet */
    const NodeLease *node_lease; /* NULL outside a fleet */
    Cond budget_changed;         /* it is running low, or the policy has changed */
    RateLimit cheap_events;      /* lookups and refusals: free for the guest, but each is logged */
    Rpc *server, *vault, *dialer;
    GatewayTls tls;
    InFlightSet in_flight;
    size_t free_streams; /* how many more HTTP/2 streams the guest may open */
    size_t n_pending_approvals;
    ExpiryTimer secret_expiry;
    usec_t expiry_checked; /* when that timer last ran, on the wall clock */
    Cond changed;          /* the vault has sent credentials */
} Gateway;
