/* Named lists of hosts: those of config.yaml, and `packages`, which setup finds. */
#pragma once

#include "config/config.h"
#include "policy/rule.h"

enum {
    PACKAGES_VERSION = 1
};

/* From the current folder. An object of lists. */
json_t *groups_load(const Config *config);

/* The variables that point a guest's pip and npm at the host's own sources, or NULL. */
json_t *groups_packages_env(const Config *config);
