/* Compiles a dev container (containers.dev) into a build definition, on the client's side.
 *
 * Its image or Dockerfile is compiled like any other. Further steps then follow in the last stage: they
 * install the features, copy in what would have been mounted from the checkout, and run the lifecycle
 * commands. Whatever is to run at each start becomes the template's start command.
 *
 * The files may be a stranger's. So nothing in them runs on the host, reads the host's variables or any file
 * outside the checkout, or has a say in the policy. Each thing that is left out gets a warning. */
#pragma once

#include "template/devcontainer/uploads.h"
#include "template/dockerfile/compile.h"

typedef struct {
    const char *folder;      /* the checkout */
    const char *file;        /* its devcontainer.json, or NULL to look in the usual places */
    const TarFilter *filter; /* says what a copy of the checkout leaves out */
    const json_t *env;       /* variables that override the dev container's */
    usec_t start_timeout;    /* how long to wait for postStartCommand */
    bool skips_commands;     /* those of the lifecycle; entrypoints still run */
} DevContainerOptions;

/* What has to last until the uploads have been sent. Zero is a valid initial state, and it must not move. */
typedef struct {
    Project checkout;
    DevUploads uploads;
    RegistryAccess registries;
} DevContainer;

/* Adds to `definition` what compile_dockerfile() adds, and the sizes that the dev container asks for, unless
 * it has them. A "start" or "ready" that it has runs after the dev container's own. `compile->arguments` also
 * stand in for the host's variables. Yields. */
int devcontainer_compile(DevContainer *container, const DevContainerOptions *options,
                         const CompileOptions *compile, json_t *definition, Error *err);
void devcontainer_free(DevContainer *container);
