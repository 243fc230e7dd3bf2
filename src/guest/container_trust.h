/* Makes one container trust the gateway, without putting the CA into its filesystem. An image that is built
 * in a sandbox may be deployed anywhere, and must not trust the gateway there.
 *
 * The certificates are in a folder that is mounted below the container's /dev, and variables lead most
 * programs to them. For the rest, the container's filesystem gets references to that folder, which are
 * removed when the container stops. Nothing is mounted over the image's own bundle, as update-ca-certificates
 * could then not replace it. */
#pragma once

#include "base/json.h"

/* Where that folder is in the container. */
#define TRUST_MOUNT "/dev/airlock-trust"

/* Fills the folder, inside `bundle`, and amends `config`. `cleanup` gets the command that removes the
 * references, unless there are none. That command is also made a hook of the container. */
int container_trust_add(const char *bundle, json_t *config, Strv *cleanup, Error *err);

/* Sets the variables for a further process of the container that has that bundle. */
void container_trust_add_process(const char *bundle, json_t *process);

/* That command: `untrust ROOT PATH...`. */
int untrust_main(char **argv);
