/* Rules that are well formed, but cannot mean what their author meant.
 *
 * Such a rule matches nothing, and a deny rule that matches nothing lets everything through. So a new one is
 * refused. Wherever the odd spelling might be meant, there is another that is taken, and the error names it.
 */
#pragma once

#include "policy/rule.h"

/* Before a method that is not a known one. */
#define CUSTOM_METHOD "custom:"

bool method_is_known(Str method);

/* One item of a rule's list "methods", "paths", "repos" or "push". */
int typo_check_item(const char *list, Str text, Error *err);

/* `rule` was parsed from `item` and `hosts`, as for policy_parse_rule(). */
int typo_check_rule(const json_t *item, const char *hosts, const Rule *rule, Error *err);

/* For a stored rule, which cannot be refused: makes each mistyped part match all that it may have stood for.
 * False if that changes nothing. */
bool typo_widen_rule(const json_t *item, const char *hosts, Rule *rule);
