/* The client's side of a build's uploads: what each key stands for, to be sent only if the server lacks it.
 */
#pragma once

#include "base/strv.h"
#include "image/oci/image.h"

typedef struct BuildInput BuildInput;

typedef struct {
    char *context; /* the build's folder, with no link in its path */
    Strv ignored;
    Image **images;
    size_t n_images;
    BuildInput *items;
    size_t count;
} BuildInputs;

/* Reads DOCKERFILE.dockerignore if there is one, and otherwise the folder's .dockerignore. */
int build_inputs_set_context(BuildInputs *supplies, const char *folder, const char *dockerfile, Error *err);
void build_inputs_free(BuildInputs *supplies);

/* Each appends keys to `uploads`, a JSON array. The config is borrowed. */
int build_inputs_add_image(BuildInputs *supplies, const char *reference, const RegistryAccess *access,
                           json_t *uploads, const json_t **config, Error *err);

/* With `archives`, those of the files that are tar archives go there instead, each as the stream that it
 * holds. */
int build_inputs_add_files(BuildInputs *supplies, const Strv *patterns, json_t *uploads, json_t *archives,
                           Error *err);

/* For people. */
const char *build_inputs_describe(const BuildInputs *supplies, const char *key);

/* It fails before its end if what it sends is not what the key was made of. */
int build_inputs_send(const BuildInputs *supplies, const char *key, TarStream out, Error *err);
