/* Named lists of hosts, which a rule names as group:NAME. They are those of config.yaml, `packages` and
 * `go`, which setup records, and `container-registries`, which is built in. One in config.yaml replaces any
 * other of the same name. These calls read a small
 * file of the home that is the working folder, and the caller owns what they return. */
#pragma once

#include "config/config.h"
#include "policy/rule.h"

/* Go's proxy fetches any address that a guest names, which is a way out. So it is not among `packages`. */
#define GO_GROUP "go"

enum {
    PACKAGES_VERSION = 1
};

/* An object with a list of hosts for each group. */
json_t *groups_load(const Config *config);

/* The variables that point a guest's package managers at the hosts of those `groups`, an object by name. */
json_t *groups_env(const Config *config, const json_t *groups);
