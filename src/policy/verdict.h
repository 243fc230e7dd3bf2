/* Applies a policy to a connection, a request or an operation. `deny` beats `ask`, `ask` beats `allow`, and
 * what no rule matches is denied. Of the allow rules, only those with the most specific host count. Nothing
 * here yields. */
#pragma once

#include "http/method_override.h"
#include "policy/git.h"
#include "policy/operation.h"
#include "policy/policy.h"

/* The connection or request to decide on. It owns nothing. */
typedef struct {
    const Host *host;
    uint16_t port;
    const HttpHead *request;    /* NULL for a connection */
    const GitPush *push;        /* set if git_may_push() */
    const Overrides *body;      /* the method overrides in its body, or NULL if that was not read */
    bool only_downloads;        /* git_batch_only_downloads() has said so */
    const Operation *operation; /* in place of a request; `push` is set once a command's refs are known */
} PolicyQuery;

/* It points into the policy and the query, and is valid only as long as both are. */
typedef struct {
    Action action;
    const Rule *rule;      /* the rule that decided, or NULL if none matched */
    Inspection inspection; /* of a connection; if unsaid, that depends on what serves the port */
    const Rule *condition; /* a rule that holds on the connection, and that only inspection can enforce */
    const char *ref;       /* for a push, the ref that decided */
    bool deletes;          /* the push deletes that ref */
    bool logs_statements;
    bool is_closed;  /* the host and port are denied, whatever the request */
    bool is_unclear; /* denied because a server might interpret it differently */
    bool by_body;    /* a method override in the body decided */
    bool by_key_policy;
} Verdict;

/* A connection that is not denied may still have each of its requests refused. */
Verdict policy_judge(const Policy *policy, const PolicyQuery *query);

static inline Verdict policy_judge_connection(const Policy *policy, const Host *host, uint16_t port) {
    return policy_judge(policy, &(PolicyQuery){host, port});
}

/* Checks the address that `host` resolved to. Fails with -EACCES if it is in a denied range. */
int policy_check_address(const Policy *policy, const Host *host, const Address *address, uint16_t port,
                         Error *err);

/* Returns -EACCES with the reason for a denial, for both the guest and the audit log. If one more rule
 * would allow the query, appends that rule to `suggestion`, which may be NULL. */
int verdict_explain(const Verdict *verdict, const PolicyQuery *query, Buf *suggestion, Error *err);
