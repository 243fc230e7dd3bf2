/* Reads policies as people write them, in YAML or JSON, with a line number in each error. The result is
 * the JSON that the API takes, and the caller owns it. */
#pragma once

#include "base/json.h"

/* `groups` is as for policy_from_json(). */
int policy_file_parse(Str text, const json_t *groups, json_t **ret, Error *err);

/* The path "-" means stdin. */
int policy_file_read(const char *path, const json_t *groups, json_t **ret, Error *err);

/* Parses one rule from a command line. */
int policy_file_parse_rule(const char *text, json_t **ret, Error *err);

/* Appends the policy as YAML. */
void policy_file_write(Buf *out, const json_t *policy);
