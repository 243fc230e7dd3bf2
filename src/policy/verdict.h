/* Applying a policy. `deny` beats `ask`, `ask` beats `allow`, and what nothing matches is denied. Of the
 * allow rules, only those with the most specific host count. */
#pragma once

#include "http/method_override.h"
#include "policy/git.h"
#include "policy/policy.h"

typedef struct {
    const Host *host;
    uint16_t port;
    const HttpHead *request; /* NULL for a connection */
    const GitPush *push;     /* if git_may_push() */
    const Overrides *body;   /* the methods that its body names, if that was looked at */
} PolicyQuery;

/* It points into the policy and the attempt. */
typedef struct {
    Action action;
    const Rule *rule;      /* that decided; NULL if none matched */
    Inspection inspection; /* of a connection; if unsaid, that depends on what serves the port */
    const Rule *condition; /* a rule that holds on the connection, and that only inspection can enforce */
    const char *ref;       /* of a push, the one that decided */
    bool is_closed;        /* the host and port themselves, whatever is asked of them */
    bool is_unclear;       /* as it is written it would pass, but a server might read it otherwise */
    bool by_body;          /* it is the method in the body that decided */
    bool by_key_policy;
} Verdict;

/* A connection that is not denied may still have each of its requests refused. */
Verdict policy_judge(const Policy *policy, const PolicyQuery *attempt);

static inline Verdict policy_judge_connection(const Policy *policy, const Host *host, uint16_t port) {
    return policy_judge(policy, &(PolicyQuery){host, port});
}

/* For the address that `host` has resolved to. Fails with -EACCES if a denied range holds it. */
int policy_check_address(const Policy *policy, const Host *host, const Address *address, uint16_t port,
                         Error *err);

/* Returns -EACCES with the reason for a denial, which guest and log both get. If one more rule would allow
 * the attempt, appends that to `cure`, which may be NULL. */
int verdict_explain(const Verdict *verdict, const PolicyQuery *attempt, Buf *cure, Error *err);
