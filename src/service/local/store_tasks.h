/* The background work for a store. Private to this folder.
 *
 * It moves there what a home had before it was given one: tenants' templates, the images of sandboxes, and
 * saves of version 1. Objects move by themselves; see store/objects.h. It also expires backups, and takes
 * over the store for a restored home. Whatever fails is tried again each minute. */
#pragma once

#include "service/local/instance.h"

void store_tasks_start(Service *service);

/* Moves the templates now. It carries on after a failure, and returns the last. Yields. */
int move_templates_to_store(const Config *config, Error *err);
