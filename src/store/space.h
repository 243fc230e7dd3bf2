/* Where a home's disk space has gone. */
#pragma once

#include "base/json.h"

/* Makes a list of {"kind", "name", "bytes"}, with "tenant" and "sandbox" where they apply. A file with
 * several links counts once, for the first that holds it. `sandboxes` maps the id of each to its tenant. */
int space_measure(const json_t *sandboxes, json_t **ret, Error *err);

/* What lies at `path`, less the files that are in `counted`: a JSON object, to which it adds them. */
uint64_t space_of(const char *path, json_t *counted);
