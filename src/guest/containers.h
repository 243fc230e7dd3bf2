/* Makes Docker and Podman work in a sandbox that has them, whether they came with its image or are installed
 * later. It gives them storage (container_storage.h), puts our runtime in front of theirs (runtime.h), and
 * starts Docker's daemon on demand (docker_socket.h). A sandbox that has neither is left as it is. */
#pragma once

#include <stdbool.h>

/* Does nothing in a build, whose files become an image. */
void containers_init(void);

void containers_step(void);

/* Whether the sandbox has a program that runs containers. */
bool containers_may_exist(void);
