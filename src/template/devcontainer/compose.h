/* Reads one service from Compose files, as far as it describes a single container. */
#pragma once

#include "template/devcontainer/variables.h"

/* `paths` lists the files, of which later ones override earlier. `given` stands in for the host's variables.
 * The result has these, each only if the service does, with absolute paths:
 *
 *     "image", "user", "command", "entrypoint"
 *     "build"         {"context", "dockerfile", "dockerfile_inline", "target", "args": {NAME: VALUE}}
 *     "environment"   {NAME: VALUE}, with those of its env files
 *     "volumes"       as mounts_add() makes them
 *     "others"        the set of the other services' names */
int compose_read_service(Project *checkout, const Strv *paths, const char *name, const json_t *given,
                         json_t **ret, Error *err);

/* A file's content, in which every scalar is a string or null. For a service's KEY that is tagged !reset or
 * !override, the service also gets "!KEY". */
int compose_parse(Str text, json_t **ret, Error *err);
