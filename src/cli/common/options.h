/* From options to the JSON of a request. */
#pragma once

#include "base/json.h"
#include "cli/common/args.h"

/* Each sets `key` in `object` if the option was given. */
int option_to_text(const Args *args, const char *option, json_t *object, const char *key, Error *err);
int option_to_number(const Args *args, const char *option, json_t *object, const char *key, Error *err);
int option_to_pairs(const Args *args, const char *option, json_t *object, const char *key, Error *err);

/* Adds to the list that is there. */
int option_to_list(const Args *args, const char *option, json_t *object, const char *key, Error *err);

int text_list(const Strv *items, const char *what, json_t **ret, Error *err);
