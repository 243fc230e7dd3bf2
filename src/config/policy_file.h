/* Policies as people write them, in YAML or JSON. The result is the JSON that the API takes. */
#pragma once

#include "base/json.h"

/* `groups` is as for policy_from_json(). */
int policy_file_parse(Str text, const json_t *groups, json_t **ret, Error *err);

/* "-" is stdin. */
int policy_file_read(const char *path, const json_t *groups, json_t **ret, Error *err);

/* One item of a policy's lists, from a command line. */
int policy_file_parse_rule(const char *text, json_t **ret, Error *err);

void policy_file_write(Buf *out, const json_t *policy);
