/* A build as the server takes it: stages of steps, with every variable resolved. docs/openapi.yaml has its
 * form. Reading a Dockerfile or a registry is the client's business. */
#pragma once

#include "crypto/primitives.h"
#include "image/template.h"
#include "vmm/vmm.h"

enum {
    MAX_STAGES = 64,
    MAX_STEPS = 1024, /* in one stage */
};

typedef enum {
    STEP_LAYERS,
    STEP_COPY,
    STEP_RUN,
} StepKind;

/* Its strings are the request's. */
typedef struct {
    StepKind kind;
    const char *text; /* for people */
    json_t *json;
    Sha256 key; /* of the image as it is after this step */

    json_t *uploads; /* the keys of its tar streams, in order; a COPY has at most one */
    int from;        /* the stage that a COPY gathers `sources` from, or -1 */
    json_t *sources;
    const char *to, *owner;
    const char *within; /* the file or folder in its upload that it takes, or NULL */
    int mode;           /* -1 to keep each file's */
} Step;

/* With neither a template nor a parent, it begins empty. */
typedef struct {
    Template template;
    int parent;
    Sha256 first_key;
    uint64_t disk; /* its image's size */
    Step *steps;
    size_t n_steps;
    int no_cache_from; /* the first step that is taken even if it is cached, or -1 */
} Stage;

typedef struct {
    Stage *stages; /* the last is the template */
    size_t n_stages;
    VmSize size;
    json_t *settings; /* the template's, but for its digest */
    usec_t step_timeout;
    bool ignores_cache;
} BuildDefinition;

/* `salt` is whatever else ends up in each image. */
int build_definition_parse(json_t *request, const char *tenant, Str salt, BuildDefinition *plan, Error *err);
void build_definition_free(BuildDefinition *plan);

/* Of the stage's image after its first `count` steps. */
Sha256 stage_key(const Stage *stage, size_t count);
