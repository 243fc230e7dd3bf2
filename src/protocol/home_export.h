/* The file in which a home's server describes the home to `airlock control --import`. It is a series of
 * records, each a blob of JSON and a blob of bytes. "files" is as in protocol/file_list.h. By "kind":
 *
 *     key        {"hash", "row"}
 *     template   {"tenant", "name", "tag", "settings", "files"}
 *     volume     {"id", "tenant", "name", "size", "created", "secret", "files"}
 *     sandbox    {"id", "tenant", "key", "family", "idempotency_key", "request_digest", "disk", "suspension",
 *                 "expires", "secrets", "volumes", "spent", "view", "files"}
 *     log        {"id", "tenant", "key", "name", "created", "removed", "count", "length", "hash"}
 *     chunk      {"id", "count", "hash", "lengths"}, with whole records of that log
 *     object     {"name", "size", "is_owned", "user"}, once for each that a save lists
 *     warning    {"message"}
 *     end        the last; with {"refusal"} it is the only one */
#pragma once

#include "base/home.h"
#include "base/json.h"

/* Among the drafts, so that the next server deletes one that is left behind. */
#define HOME_EXPORT HOME_STATE "/drafts/export"

/* Consumes `fields`. It blocks. */
int home_export_write(int file, const char *kind, json_t *fields, Str bytes, Error *err);

/* Takes the first record off `rest`. Returns 1, or 0 if there is none. */
int home_export_next(Str *rest, json_t **fields, Str *bytes, Error *err);
