/* Translates the steps of an E2B build into a build definition; see template/build/definition.h. It does no
 * I/O.
 *
 * The text of each translated step begins with E2B's label for it: "[base]", "[1]", "[2]" and so on. */
#pragma once

#include "base/json.h"

/* An upload's key in the build cache is this, followed by the client's hash of the files. */
#define E2B_UPLOAD_PREFIX "e2b-"

enum {
    E2B_MAX_STEPS = 1000
};

/* What a build starts from: an image, or a template. All of it is borrowed. */
typedef struct {
    const char *name;
    json_t *layers;         /* of an image: their keys in the build cache */
    const json_t *env;      /* of an image: a list of NAME=VALUE */
    const json_t *settings; /* of a template */
} BuildOrigin;

/* `body` is that of the request that starts a build. Adds everything but the sizes to `definition`. */
int steps_to_definition(const json_t *body, const BuildOrigin *origin, json_t *definition, Error *err);

/* The label at the start of a step's text or of an error about it, without its brackets. Empty if none. */
Str step_label(const char *text);
