/* The properties that devcontainer.json, a feature's metadata and an image's label have in common, and the
 * parts of Docker's command line that they hold. Nothing here yields. */
#pragma once

#include "template/devcontainer/variables.h"

/* Fails if a property that we use has the wrong type. Deletes those that are null, and those that have no
 * meaning in a template, with a warning for each of the latter. */
int settings_check(const Project *checkout, json_t *settings, Error *err);

/* Turns "runArgs" into settings: "containerEnv", "containerUser" and "mounts". */
int settings_from_run_args(const Substitution *with, const json_t *arguments, json_t **ret, Error *err);

/* `mounts` maps each absolute target to its source: a path for a bind mount, and otherwise `true`. `mount` is
 * an object with "type", "source" and "target", or text as for `docker run --mount`. A relative source is
 * taken from `folder`. */
int mounts_add(json_t *mounts, const char *folder, const json_t *mount, Error *err);

/* The object for text as for `docker run --volume`. */
json_t *mount_from_volume(Str text);
