/* The small files in the database, to and from the lists of protocol/file_list.h. */
#pragma once

#include "protocol/peer.h"
#include "service/service.h"

/* Checks a list that a node has sent, and gives each save its "objects" and the time that it was "committed",
 * as put_files() in the schema needs. Returns the bytes of those objects in `*ret_size`, which may be NULL.
 */
int files_check(json_t *list, Str bytes, uint64_t *ret_size, Error *err);

/* Sets "files" in the message from rows with "name" and "content". */
void files_put_rows(const json_t *rows, PeerMessage *message);

/* Sets "volumes" in the message: the committed state of those that the sandbox has. Yields. */
int files_put_volumes(Service *service, const char *id, PeerMessage *message, Error *err);
