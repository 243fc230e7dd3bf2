/* One rule: hosts and ports, and perhaps conditions on the requests to them. */
#pragma once

#include "base/json.h"
#include "policy/host.h"

enum {
    RULE_MAX_ITEMS = 1000
};

#define GROUP_PREFIX "group:"
#define PACKAGES_GROUP "packages"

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
    PORTS_NONE, /* a stored rule that may no longer open anything */
} RulePorts;

typedef enum {
    INSPECT_UNSAID,
    INSPECT_YES,
    INSPECT_NO,
} Inspection;

typedef struct Rule {
    Action action;
    char *text; /* in its one form, which reads back as the same rule */
    HostPattern pattern;
    RulePorts ports;
    uint16_t port;
    Inspection inspection;
    Strv methods, paths, repositories, pushes; /* a git rule has repositories */
    bool only_downloads;                       /* its conditions come from the group `packages` */
    bool is_tightened;                         /* it is stricter than when it was stored */
    size_t position;                           /* in its policy */
    const struct Rule *next;                   /* with the same pattern */
} Rule;

/* What stands for the hosts in `item`, which is a string or an object. */
const char *rule_hosts(const json_t *item);

/* `hosts` takes the place of the item's own, for the members of a group. */
int policy_parse_rule(const json_t *item, const char *hosts, Action action, Rule **ret, Error *err);

/* Asks only that the rule is well formed. It may be mistyped, or cover a public suffix. */
int rule_parse_lenient(const json_t *item, const char *hosts, Action action, Rule **ret, Error *err);
void rule_free(Rule *rule);
DEFINE_CLEANUP(Rule *, rule_free)

/* An item as one line of YAML. */
void rule_write(Buf *out, const json_t *item);

/* Whether it has conditions, which only an inspected connection can be held to. */
bool rule_has_conditions(const Rule *rule);

/* Port 0 stands for all of them at once. */
bool rule_has_port(const Rule *rule, uint16_t port);
