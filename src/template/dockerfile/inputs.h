/* The image layers and context files that a build needs, on the client's side.
 *
 * Each input has a key, made from a hash of its content, and a definition refers to it by that. The server
 * says which keys its cache lacks, and only those are sent. The calls that read an image or send an input
 * yield. */
#pragma once

#include "base/strv.h"
#include "image/oci/image.h"

typedef struct BuildInput BuildInput;

/* Zero is a valid initial state. It owns all that it points to. */
typedef struct {
    char *context; /* the folder that COPY reads from, with no link in its path */
    Strv ignored;  /* the patterns of its .dockerignore */
    Image **images;
    size_t n_images;
    BuildInput *items;
    size_t count;
} BuildInputs;

/* Reads DOCKERFILE.dockerignore if there is one, and otherwise the folder's .dockerignore. */
int build_inputs_set_context(BuildInputs *inputs, const char *folder, const char *dockerfile, Error *err);
void build_inputs_free(BuildInputs *inputs);

/* Appends the keys of the image's layers to `uploads`, a JSON array. `*config` belongs to `inputs`. */
int build_inputs_add_image(BuildInputs *inputs, const char *reference, const RegistryAccess *access,
                           json_t *uploads, const json_t **config, Error *err);

/* Which files a COPY takes; see archive/copy_sources.h. */
typedef struct {
    const Strv *patterns, *excluded;
    bool keeps_parents;
} FileSelection;

/* Appends one key for all the files that match, if any do. `folder` is NULL for the build's own context.
 * Another has its own .dockerignore. */
int build_inputs_add_files(BuildInputs *inputs, const char *folder, const FileSelection *selection,
                           json_t *uploads, Error *err);

/* Appends the key of one file with that name and content, for a here-document. */
int build_inputs_add_text(BuildInputs *inputs, const char *name, Str content, json_t *uploads, Error *err);

/* What a key stands for, for a progress message. */
const char *build_inputs_describe(const BuildInputs *inputs, const char *key);

/* Writes the input as a tar stream, and then fails if its content no longer matches the key. */
int build_inputs_send(const BuildInputs *inputs, const char *key, TarStream out, Error *err);
