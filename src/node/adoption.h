/* Taking over what an earlier server left.
 *
 * Nothing is deleted for want of a record, since the database may be missing, or older than the folders. A
 * folder goes only if it says so itself, or a row does. Any other folder or jail that no row names is
 * unknown: it is left as it is, with its guest, until the right database is back or the operator recovers it.
 * The same holds for a sandbox whose row cannot be read, which is listed as failed. */
#pragma once

#include "node/node.h"

/* Lists a sandbox for each row, with no owner yet. */
int adoption_load(Node *node, Error *err);

/* Gives each its owner, clears away what was unfinished, and fills in the fleet's `unknown`. */
void adoption_begin(Node *node);

/* {"unknown": [ID], "unreadable": [ID]} */
json_t *adoption_list_problems(const Node *node);

/* Writes a row for each of those from its folder, and returns their descriptions. A folder with no record of
 * its own goes to `tenant`, with a closed network. */
int adoption_recover(Node *node, const char *tenant, json_t **ret, Error *err);
