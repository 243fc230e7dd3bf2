/* What a node keeps only as a copy of the fleet's: templates, volumes, and the snapshots of sandboxes that
 * are elsewhere. They are in the folders that one machine would use, so the rest of the node cannot tell.
 * Every call yields, but for caches_describe(). */
#pragma once

#include "member/placement.h"

/* Gives the files of one template: its "settings", and its "files" with their bytes. */
typedef int (*TemplateFetch)(void *context, const json_t *template, PeerMessage *ret, Error *err);

/* Makes sure that the node has that template, which is {"owner", "name", "tag", "digest"}. */
int caches_get_template(const json_t *template, TemplateFetch fetch, void *context, Error *err);

/* The other way: fills in `ret` with the "files" of one of the node's. */
int caches_read_template(const char *owner, const char *name, PeerMessage *ret, Error *err);

/* Fetches the committed state of the sandbox's volumes, and completes their entries in its spec. */
int caches_refresh_volumes(Placement *placement, Error *err);

/* Unpacks the save of a sandbox that is about to move here into the cache, with its image and its volumes.
 * `message` has its "id", "tenant", "files" and "volumes". */
int caches_prefetch(const Member *member, const PeerMessage *message, Error *err);

/* {"templates", "volumes", "saves", "own_stock"} */
json_t *caches_describe(void);

/* Drops what the fleet no longer has. `stale` has the first three of those lists. */
void caches_drop(const Member *member, const json_t *stale);

/* `stock` lists the fleet's stock templates. Fetches those, and offers the node's own that are not among
 * them. */
int caches_exchange_stock(const Member *member, const json_t *stock, Error *err);
