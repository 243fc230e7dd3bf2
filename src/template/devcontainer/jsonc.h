/* JSON as dev containers write it: with comments, and with commas before closing brackets. */
#pragma once

#include "base/json.h"

/* `bytes` is a file's content, in any encoding that base/text.h takes. It must hold an object. Of a key that
 * is given twice, the last counts. */
int jsonc_parse(Str bytes, json_t **ret, Error *err);

/* A new reference to a string, or a number or a boolean written as one. NULL for any other value. */
json_t *json_as_string(const json_t *value);

/* A new list: `value` itself if it is one, an empty one for nothing or null, and otherwise a list of one. */
json_t *json_as_list(const json_t *value);
