/* Detects rules that are well formed, but almost certainly mistyped. No I/O.
 *
 * Such a rule matches nothing, and a deny rule that matches nothing lets everything through. So a new one
 * is refused. Where the odd spelling could be intended, there is another way to write it, which the error
 * gives. */
#pragma once

#include "policy/rule.h"

/* Checks one item of a rule's "methods", "paths", "repos" or "push". */
int typo_check_item(const char *list, Str text, Error *err);

/* `rule` is what rule_parse_lenient() made of `item` and `hosts`. */
int typo_check_rule(const json_t *item, const char *hosts, const Rule *rule, Error *err);

/* For a stored rule, which cannot be refused: makes each mistyped part match all that it may have meant.
 * Returns false if nothing changed. */
bool typo_widen_rule(const json_t *item, const char *hosts, Rule *rule);
