#pragma once

#include "base/json.h"

/* Reads a policy in YAML or JSON, checks it, and gives the form that the API takes. */
int policy_file_read(const char *path, json_t **ret, Error *err);
int policy_file_parse(Str text, json_t **ret, Error *err);
