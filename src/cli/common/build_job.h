/* Has the server build a template. The client sends a definition, and the server replies with the uploads
 * that its cache lacks; the client sends those, and the definition again. Progress goes to stderr. */
#pragma once

#include "template/devcontainer/devcontainer.h"

#define DEFAULT_BUILD_DISK (10 * GIB)

/* It points into itself, so it must not move. */
typedef struct {
    json_t *definition;
    CompileOptions compile; /* for filling the definition; it leads to the members below */
    RegistryAccess registries;
    BuildInputs inputs;
    DevContainer dev_container;

    PullProgress pulled;
    Buf output; /* the last line so far */
    char sandbox[32];
} BuildJob;

/* Starts with an empty definition. */
void build_job_init(BuildJob *job);
void build_job_free(BuildJob *job);
#define _build_job_ _cleanup_(build_job_free)

/* Shows the compiler's warnings, builds, and gives the new template's description. Yields. */
int build_job_run(BuildJob *job, const char *name, json_t **ret, Error *err);

/* A template's description, with its variables, or -ENOENT. Only an admin may ask. Yields. */
int template_fetch(const char *name, json_t **ret, Error *err);
