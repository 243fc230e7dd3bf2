/* Compiles a Dockerfile, or an image's name, into the build definition that a client sends to the server; see
 * template/build/definition.h. It resolves every variable, stage and image, so that the server needs to read
 * neither a Dockerfile nor the build context. Both functions yield. */
#pragma once

#include "template/dockerfile/inputs.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

typedef struct {
    BuildInputs *inputs; /* collects the layers and files that the steps refer to */
    const RegistryAccess *registries;
    const json_t *arguments; /* the values given for ARGs */
    const char *target;      /* the stage to end with; NULL for the last */

    /* Gives the template's description, or -ENOENT. */
    int (*find_template)(const char *name, json_t **ret, Error *err);
    json_t *warnings; /* an array, which gets a line for each */

    /* Named contexts; may be NULL. Each is a folder, docker-image://REFERENCE or oci-layout://DIR[:TAG]. */
    const json_t *contexts;
} CompileOptions;

/* Each adds "stages", "user", "workdir" and "env" to `definition`, and "onbuild" if there are triggers.
 * `name` is the file's, for messages. */
int compile_dockerfile(const CompileOptions *options, const char *name, Str text, json_t *definition,
                       Error *err);
int compile_image(const CompileOptions *options, const char *reference, json_t *definition, Error *err);
