/* A policy says what a sandbox may reach, which secrets it is given, and how much it may transfer. This
 * module parses and validates one, and verdict.h applies it. Nothing here yields.
 *
 * A new policy is checked strictly. A stored one was accepted once, perhaps by an earlier release or with
 * an older public suffix list, and must still load. So a stored rule that would now be refused is made
 * stricter instead.
 *
 * A Policy owns all that it points to. Zero is the policy that allows nothing. */
#pragma once

#include "policy/rule.h"

enum {
    POLICY_MAX_RULES = 10000,
    POLICY_MAX_TEXT = 8 * MIB, /* of its rules, with each member of a group written out */
    POLICY_MAX_SECRETS = 256,
    SECRET_MAX_NAME = 128,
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
    bool is_stored;         /* every rule is treated as stored */
    json_t *stored_rules;   /* in a new policy, the set of rules that are treated as stored */
    json_t *index;          /* from a pattern's text to the number of the last rule that has it */
    uint64_t range_lengths; /* a bit for each length of IPv4 prefix that is in the index */
    Strv secrets;
    struct {
        bool is_set;
        uint64_t limit;
    } budget[BUDGET_COUNT];
    json_t *groups;            /* the groups that its rules name, with their members */
    struct Policy *key_policy; /* the API key's policy, which must allow everything too; or NULL */
} Policy;

/* Parses a new policy. `groups` maps names to lists of hosts. If it is NULL, a rule that names a group is
 * checked and then left out. A NULL `document` allows nothing. */
int policy_from_json(const json_t *document, const json_t *groups, Policy *ret, Error *err);

/* Loads a sandbox's stored effective policy: {"policy", "ceiling", "groups"}, where "ceiling" is the key's
 * policy. Its verdicts depend on nothing else. */
int policy_load_stored(const json_t *effective, Policy *ret, Error *err);

/* The same, but "policy" is new, and must be within the key's policy. A rule that it shares with the key's
 * policy, or with `earlier`, which may be NULL, is still treated as stored. */
int policy_load_new(const json_t *effective, const json_t *earlier, Policy *ret, Error *err);

/* The steps of policy_from_json(), for a caller that reports the line of each error. */
int policy_add_rule(Policy *policy, Action action, const json_t *item, const json_t *groups, Error *err);
int policy_add_secret(Policy *policy, const char *name, Error *err);
int policy_set_budget(Policy *policy, const char *name, const json_t *value, Error *err);

/* Fails if one rule would cancel another. `*position` is then that of the later one. */
int policy_check_conflicts(const Policy *policy, size_t *position, Error *err);

/* Appends a warning if the conditions of a deny or ask rule would block a database or SSH on a port that
 * another rule opens. */
void policy_add_warnings(const Policy *policy, json_t *warnings);

/* Adds a warning if a deny rule leaves the allow rule `rule` without effect. */
void policy_warn_if_denied(const Policy *policy, const Rule *rule, json_t *warnings);

/* Like rule_parse_lenient(), but for a new rule: it also refuses a likely typo, or a wildcard that opens a
 * public suffix. */
int policy_parse_rule(const json_t *item, const char *hosts, Action action, Rule **ret, Error *err);

/* Checks a name in a policy's "secrets". A profile has no environment variable, so its name may have
 * hyphens. */
int secret_or_profile_name_check(const char *name, Error *err);

/* The rules with exactly that pattern, linked by `next`. */
const Rule *policy_find(const Policy *policy, const HostPattern *pattern);

/* The lower of the policy's limit and the key's. UINT64_MAX if neither has one. */
uint64_t policy_budget(const Policy *policy, BudgetItem item);

/* Fails with -EACCES unless `key_policy` opens every host and port that `policy` does, and names all of
 * its secrets. Conditions are not compared, since the key's are applied to each request anyway. */
int policy_check_within(const Policy *policy, const Policy *key_policy, Error *err);

void policy_free(Policy *policy);
#define _policy_ _cleanup_(policy_free)
