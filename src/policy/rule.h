/* One rule of a policy: its hosts and ports, and any conditions on the requests to them. No I/O. */
#pragma once

#include "base/json.h"
#include "policy/host.h"

enum {
    RULE_MAX_ITEMS = 1000
};

/* The prefix that marks an unregistered HTTP method as intended, and not a typo. */
#define CUSTOM_METHOD "custom:"

#define GROUP_PREFIX "group:"
#define PACKAGES_GROUP "packages"
#define REGISTRIES_GROUP "container-registries"

/* From the most lenient to the strictest. */
typedef enum {
    ACTION_ALLOW,
    ACTION_ASK,
    ACTION_DENY,
    ACTION_COUNT,
} Action;

extern const char *const action_names[ACTION_COUNT];

typedef enum {
    PORTS_WEB, /* none was named: 80 and 443 */
    PORTS_ONE,
    PORTS_ANY,
    PORTS_NONE, /* a stored rule that is no longer allowed to open anything */
} RulePorts;

typedef enum {
    INSPECT_UNSAID,
    INSPECT_YES,
    INSPECT_NO,
} Inspection;

/* Whether a git rule covers the pushes that delete a ref. */
typedef enum {
    DELETIONS_TOO,
    DELETIONS_NEVER, /* an allow rule with `delete: false` */
    DELETIONS_ONLY,  /* a deny or ask rule with `delete: true` */
} Deletions;

/* The items of `forward`. Any other is a HOST:PORT, and opens local forwarding to there alone. */
#define FORWARD_LOCAL "local"
#define FORWARD_REMOTE "remote"
#define FORWARD_AGENT "agent"
#define FORWARD_X11 "x11"

typedef struct Rule {
    Action action;
    char *text; /* the canonical form, which parses back to the same rule */
    HostPattern pattern;
    RulePorts ports;
    uint16_t port;
    Inspection inspection;
    Strv methods, paths, repositories, pushes; /* a git rule has repositories */
    Deletions deletions;
    Strv commands, forwards; /* over SSH */
    Strv databases;
    bool logs_statements;
    bool only_downloads;     /* its conditions come from one of those two groups */
    bool is_tightened;       /* it is stricter than when it was stored */
    size_t position;         /* in its policy */
    const struct Rule *next; /* with the same pattern */
} Rule;

/* The text that names the hosts in `item`, which is a string or an object. */
const char *rule_hosts(const json_t *item);

/* Checks only that the rule is well formed; policy_parse_rule() is stricter. `hosts`, if not NULL,
 * replaces the item's own, for a member of a group. The caller owns `*ret`. */
int rule_parse_lenient(const json_t *item, const char *hosts, Action action, Rule **ret, Error *err);
void rule_free(Rule *rule);
DEFINE_CLEANUP(Rule *, rule_free)

/* Appends `item` as one line of YAML. */
void rule_write(Buf *out, const json_t *item);

/* Whether it names methods, paths, repositories, commands or databases, which can be enforced only by
 * inspection. */
bool rule_has_conditions(const Rule *rule);

/* Whether its conditions can be enforced only on a connection that the gateway has signed in for. */
static inline bool rule_needs_sign_in(const Rule *rule) {
    return rule->commands.count || rule->databases.count;
}

/* With port 0, whether it has every port. */
bool rule_has_port(const Rule *rule, uint16_t port);

/* Whether it is a registered or widely used HTTP method, in any case. */
bool method_is_known(Str method);
