/* The steps of an E2B build, as a plan; see template/build/definition.h. There is no I/O here.
 *
 * The text of each planned step begins with what E2B calls it: "[base]", or "[1]" and so on. */
#pragma once

#include "base/json.h"

/* Followed by the client's hash, it is an upload's key in the build cache. */
#define E2B_UPLOAD_PREFIX "e2b-"

enum {
    E2B_MAX_STEPS = 1000
};

/* Either an image or a template. */
typedef struct {
    const char *name;
    json_t *layers;         /* an image's keys in the build cache */
    const json_t *env;      /* and its list of NAME=VALUE */
    const json_t *settings; /* a template's */
} BuildOrigin;

/* `order` is the body that starts a build. Adds to `plan` all but the sizes. */
int steps_to_plan(const json_t *order, const BuildOrigin *origin, json_t *plan, Error *err);

/* Of a planned step's text, or of a message that begins with one. Empty if it has none. */
Str step_label(const char *text);
