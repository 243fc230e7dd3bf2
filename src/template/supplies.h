/* The client's side of a build's uploads: what each key stands for, to be sent only if the server lacks it.
 */
#pragma once

#include "image/oci.h"

typedef struct Supply Supply;

typedef struct {
    char *context; /* the build's folder, with no link in its path */
    Strv ignored;
    Image **images;
    size_t n_images;
    Supply *items;
    size_t count;
} Supplies;

/* Reads DOCKERFILE.dockerignore if there is one, and otherwise the folder's .dockerignore. */
int supplies_set_context(Supplies *supplies, const char *folder, const char *dockerfile, Error *err);
void supplies_free(Supplies *supplies);

/* Each appends keys to `uploads`, a JSON array. The config is borrowed. */
int supplies_add_image(Supplies *supplies, const char *reference, const RegistryAccess *access,
                       json_t *uploads, const json_t **config, Error *err);

/* With `archives`, those of the files that are tar archives go there instead, each as the stream that it
 * holds. */
int supplies_add_files(Supplies *supplies, const Strv *patterns, json_t *uploads, json_t *archives,
                       Error *err);

/* For people. */
const char *supplies_describe(const Supplies *supplies, const char *key);

/* It fails before its end if what it sends is not what the key was made of. */
int supplies_send(const Supplies *supplies, const char *key, TreeStream out, Error *err);
