/* A node's volumes: making and removing them, their share of the quota, and the rule that each has at most
 * one writer.
 *
 * A sandbox claims a volume by having it in its spec. So a claim is as durable as the sandbox, and lasts in
 * every state until the removal has committed the volume. A suspended writer keeps its claim, since any
 * request may resume it. */
#pragma once

#include "node/registry.h"

#define DEFAULT_VOLUME_SIZE (10 * GIB)

/* Counts the stored volumes against their tenants. Call it once, at the start. */
void node_count_volumes(Node *node);

/* Checks the name and the size of a new volume, and fills it in. */
int volume_define(const char *tenant, const char *name, uint64_t size, Volume *ret, Error *err);

/* Makes its empty filesystem in a new `snapshot`, and a save of that in a new `draft`. Yields. */
int volume_format(const Config *config, const Volume *volume, Folder *snapshot, Folder *draft, Save *save,
                  Error *err);

/* The refusals, which are the same in a fleet. `count` is the number of volumes that the tenant has. */
int volume_check_room(const char *name, bool is_taken, size_t count, Error *err);
int volume_has_writer(const char *name, const char *writer, Error *err);
int volume_is_in_use(const char *name, const char *user, Error *err);

/* Both yield. */
int node_create_volume(Node *node, const Volume *volume, Error *err);
int node_remove_volume(Node *node, const char *tenant, const char *name, Error *err);

/* Borrowed, or NULL. */
Sandbox *node_find_writer(const Node *node, const char *tenant, const char *name);

/* The ids of the sandboxes that have it read-only. */
json_t *node_list_readers(const Node *node, const char *tenant, const char *name);

/* Whether a volume that `spec` would write has a writer that is about to let go of it. */
bool node_volume_is_changing_hands(const Node *node, const SandboxSpec *spec);

/* Checks that a new sandbox can have its volumes, and completes their entries in `spec`. It does not yield,
 * and its answer holds until the caller does. */
int node_admit_volumes(const Node *node, SandboxSpec *spec, Error *err);
