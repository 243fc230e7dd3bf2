/* What a sandbox may reach, which secrets it is given, and how much it may send. verdict.h applies it. */
#pragma once

#include "policy/rule.h"

enum {
    POLICY_MAX_RULES = 10000,
    POLICY_MAX_TEXT = 8 * MIB, /* of its rules, with each member of a group written out */
    POLICY_MAX_SECRETS = 256,
};

typedef enum {
    BUDGET_REQUESTS,
    BUDGET_UPLOAD,
    BUDGET_DOWNLOAD,
    BUDGET_COUNT,
} BudgetItem;

extern const char *const budget_names[BUDGET_COUNT];

typedef struct Policy {
    Rule **rules;
    size_t n_rules, text_size;
    bool is_stored;         /* see policy_load_stored() */
    json_t *stored_rules;   /* while a new one is read: the set of rules that count as stored */
    json_t *index;          /* from a pattern's text to the number of the last rule that has it */
    uint64_t range_lengths; /* a bit for each length of IPv4 prefix that is in the index */
    Strv secrets;
    struct {
        bool is_set;
        uint64_t limit;
    } budget[BUDGET_COUNT];
    json_t *groups;            /* those that it names, with their members */
    struct Policy *key_policy; /* a second policy that must agree, or NULL */
} Policy;

/* For a new policy. `groups` maps names to lists of hosts. With none, a rule that names a group is checked
 * and left out. A NULL document is the policy that allows nothing. */
int policy_from_json(const json_t *document, const json_t *groups, Policy *ret, Error *err);

/* From {"policy", "ceiling", "groups"}, which is all that a sandbox's verdicts depend on. These
 * were accepted once, perhaps by a laxer release or with an older public suffix list, and must still load.
 * So a rule that would now be refused is made stricter instead. */
int policy_load_stored(const json_t *terms, Policy *ret, Error *err);

/* As that, but the "policy" is a new one, and must be within the "ceiling". A rule that it takes over from
 * the ceiling, or from the `earlier` policy if there is one, still counts as stored. */
int policy_load_new(const json_t *terms, const json_t *earlier, Policy *ret, Error *err);

/* The steps of policy_from_json(), for a caller that knows where each item stands. */
int policy_add_rule(Policy *policy, Action action, const json_t *item, const json_t *groups, Error *err);
int policy_add_secret(Policy *policy, const char *name, Error *err);
int policy_set_budget(Policy *policy, const char *name, const json_t *value, Error *err);

/* Fails where one rule would undo another. `position` gets that of the later one. */
int policy_check_conflicts(const Policy *policy, size_t *position, Error *err);

/* The rules with just that pattern, linked by `next`. */
const Rule *policy_find(const Policy *policy, const HostPattern *pattern);

/* The lower of its own and its ceiling's; UINT64_MAX for none. */
uint64_t policy_budget(const Policy *policy, BudgetItem item);

/* Fails with -EACCES unless the ceiling opens every host and port that the policy does, and names all of its
 * secrets. The ceiling's conditions are not compared, as they hold for each request in any case. */
int policy_check_within(const Policy *policy, const Policy *key_policy, Error *err);

void policy_free(Policy *policy);
#define _policy_ _cleanup_(policy_free)
