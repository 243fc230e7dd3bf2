/* The small files of a sandbox, a template or a volume, as they travel between a node and a control server: a
 * JSON array of {"name", "at", "length"}, which points into the bytes of the same message. No I/O. */
#pragma once

#include "base/json.h"

/* Appends the content to `bytes`, and returns the new entry, which the list owns. */
json_t *file_list_add(json_t *list, Buf *bytes, const char *name, Str content);

/* Fails with -EBADMSG unless the entry lies within `bytes`, and its name is one that such a folder may have.
 */
int file_list_read(const json_t *entry, Str bytes, Str *ret, Error *err);

bool is_shared_file_name(Str name);

/* Whether the file of that name is a save, and so refers to objects. */
bool is_shared_save_name(Str name);
