/* A session is a connection on which the gateway signs in for the guest: SSH, PostgreSQL or MySQL. This
 * module has what those share: the choice of the secret, and for each operation the policy, approval, the
 * budget and the log.
 *
 * The guest proves nothing to the gateway, since a sandbox is known by its channel. It only names a user, and
 * that chooses the secret.
 *
 * Everything that a session relies on is checked again when the policy or the secrets change. If anything no
 * longer holds, the whole connection is cut. -EACCES is a refusal, and any other error a failure. */
#pragma once

#include "gateway/flow.h"

/* How long each side may take over the steps of signing in. */
#define SIGN_IN_TIMEOUT (2 * MINUTE)

/* An operation that has been allowed. Zero is a valid initial state, and it must not move. */
typedef struct Permit {
    OperationKind kind;
    char *text;
    const GitPush *push; /* the caller sets this, and asks again, once a command's refs are known */
    bool is_listed, is_approved;
    LIST_ENTRY(Permit) link;
} Permit;

/* The handler owns it, and sets `flow`. */
typedef struct Session {
    Flow *flow;
    char secret[SECRET_MAX_NAME + 1];
    char *user;
    usec_t began;

    /* What the handler has accepted of the server. */
    bool is_unverified; /* a database without verified TLS */
    Buf host_key;

    bool logs_statements;
    bool has_logged_refusal;
    LIST_HEAD(, Permit) permits;
} Session;

/* Chooses the secret for that user, with the most specific destination. */
int session_choose_secret(Session *session, Str user, Error *err);

/* Finds the secret as it is now, with its value if it has one. Yields, and `*ret` is valid until the caller
 * next yields. */
int session_get_secret(Session *session, const Credential **ret, Error *err);

/* The verdict on an operation, and no more. It is valid until the caller next yields. */
Verdict session_judge(const Session *session, Operation operation);

/* Applies the policy, waits for approval if a rule asks for that, counts a request, and logs the outcome.
 * Whatever the result, the permit is released afterwards. Yields. */
int session_request(Session *session, Permit *permit, Operation operation, Error *err);
void permit_release(Permit *permit);
#define _permit_ _cleanup_(permit_release)

/* Starts an audit record that says which operation it is about. */
AuditRecord session_begin_record(const Session *session, const Permit *permit, const char *kind);

/* Fails if the secret or any permit no longer holds. */
int session_recheck(Session *session, Error *err);

/* Frees it, once its permits are released. Returns what the handler should: `result`, unless that is a
 * refusal which is in the log already. */
int session_end(Session *session, int result);
