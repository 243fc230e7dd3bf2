/* Finds what `docker login` has stored for a registry. It looks where Docker does, in the same order:
 *
 *   1. the "auths" in the variable DOCKER_AUTH_CONFIG;
 *   2. the credential helper that config.json names for the registry in "credHelpers", or else in
 * "credsStore";
 *   3. the "auths" in config.json. */
#pragma once

#include "image/oci/access.h"

/* Leaves `login` empty if there is none. Yields. */
int docker_login_find(const char *authority, RegistryLogin *login, Error *err);
