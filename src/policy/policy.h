/* What a sandbox may reach, and which secrets it is given. What no rule allows is denied. */
#pragma once

#include "base/json.h"
#include "policy/host.h"

enum {
    POLICY_MAX_RULES = 10000,
    POLICY_MAX_SECRETS = 256,
};

typedef enum {
    PORTS_WEB, /* 80 and 443 */
    PORTS_ONE,
    PORTS_ANY,
} RulePorts;

typedef struct {
    char *text; /* as the user wrote it */
    HostPattern pattern;
    RulePorts ports;
    uint16_t port;
} Rule;

typedef struct {
    Rule *allow;
    size_t n_allow;
    Strv secrets;
} Policy;

typedef struct {
    const Rule *rule; /* that allows; NULL if denied */
    bool inspect;     /* requests are read and judged, rather than relayed */
} Verdict;

/* From {"allow": [...], "secrets": [...]}. NULL is the policy that allows nothing. */
int policy_from_json(const json_t *document, Policy *ret, Error *err);

Verdict policy_judge(const Policy *policy, const Host *host, uint16_t port);

/* Fails with -EACCES unless `ceiling` allows all that `policy` does, and names all of its secrets. */
int policy_check_within(const Policy *policy, const Policy *ceiling, Error *err);

/* Why policy_judge() denied, and the cure. Guest, log and dialer all give this one reason. */
int policy_explain_denial(const Host *host, uint16_t port, Error *err);

void policy_free(Policy *policy);
#define _policy_ _cleanup_(policy_free)
