/* Guest init under the name runc or crun. Docker, BuildKit and Podman start every container and every step of
 * a build through one of those. This makes the container trust the gateway (container_trust.h), and then runs
 * the image's program of the same name. */
#pragma once

int runtime_main(char **argv);
