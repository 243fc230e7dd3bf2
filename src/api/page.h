#pragma once

#include "api/api.h"

/* Answers {name: [...], "next": ...} with the part of `items` that `limit` and `after` ask for. They are
 * ordered by the text under `first` and then `second`, so a page is right whatever has come and gone since
 * the last. Consumes `items`. */
int respond_page(Request *request, const char *name, json_t *items, const char *first, const char *second,
                 Error *err);
