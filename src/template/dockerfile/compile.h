/* What a Dockerfile means: the plan that a client sends to the server; see plan.h. */
#pragma once

#include "template/dockerfile/inputs.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

typedef struct {
    BuildInputs *supplies;
    const RegistryAccess *registries;
    const json_t *arguments; /* the values given for ARGs */
    const char *target;      /* the stage to end with; NULL for the last */

    /* Gives the template's description, or -ENOENT. */
    int (*find_template)(const char *name, json_t **ret, Error *err);
    json_t *warnings;
} CompileOptions;

/* Each adds "stages", "user", "workdir" and "env" to `plan`. `name` is the file's, for messages. */
int compile_dockerfile(const CompileOptions *inputs, const char *name, Str text, json_t *plan, Error *err);
int compile_image(const CompileOptions *inputs, const char *reference, json_t *plan, Error *err);
