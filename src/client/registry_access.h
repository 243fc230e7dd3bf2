/* Lets the CLI pull images from OCI registries as its user would with Docker: through their proxy, with the
 * CAs that they trust, and with the credentials of `docker login`. */
#pragma once

#include "image/oci/registry.h"

RegistryAccess registry_access(void);

/* Reads a password from stdin, and uses it with `user` for that image's registry, in place of Docker's login.
 */
int registry_sign_in(const char *image, const char *user, Error *err);
