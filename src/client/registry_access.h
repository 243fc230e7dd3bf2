/* Reaching registries as the person at this command line: with their proxy, their roots and their Docker
 * credentials. */
#pragma once

#include "image/oci/registry.h"

RegistryAccess registry_access(void);

/* For that one registry, in place of whatever Docker has. */
void registry_sign_in(const char *authority, const char *user, Str password);
