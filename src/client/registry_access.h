/* Lets the CLI pull images from OCI registries as its user would with Docker: through their proxy, with the
 * CAs that they trust, and with the credentials of `docker login`. */
#pragma once

#include "image/oci/registry.h"

RegistryAccess registry_access(void);

/* Uses these credentials for that one registry, in place of Docker's. It copies them. */
void registry_sign_in(const char *authority, const char *user, Str password);
