/* A build definition: what a client asks the server to build, as stages of steps with every variable
 * resolved. docs/openapi.yaml has its JSON form, and template/dockerfile/compile.h makes one from a
 * Dockerfile. Parsing also gives each step its key in the build cache. The structs borrow from that JSON.
 * Nothing here yields. */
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

typedef struct {
    StepKind kind;
    const char *text; /* for progress messages */
    Sha256 key;       /* of the image as it is after this step */
    json_t *uploads;  /* the keys of its tar streams, in order; a copy has at most one */

    /* For STEP_COPY. */
    int from; /* the stage that it takes `sources` from, or -1 */
    json_t *sources;
    const char *to, *owner;
    const char *within; /* the file or folder in its upload that it takes, or NULL for all */
    int mode;           /* -1 to keep each file's */

    /* For STEP_RUN. */
    json_t *argv, *env;
    const char *user, *cwd;
} Step;

/* A stage starts from a template, from the result of its parent stage, or empty. */
typedef struct {
    Template template;
    int parent;       /* or -1 */
    Sha256 first_key; /* of the image before its first step */
    uint64_t disk;    /* its image's size */
    Step *steps;
    size_t n_steps;
    int no_cache_from; /* the first step that is run even if it is cached, or -1 */
} Stage;

typedef struct {
    Stage *stages; /* the last is the template */
    size_t n_stages;
    VmSize size;
    json_t *settings; /* the new template's, still without its digest */
    usec_t step_timeout;
    bool ignores_cache;
} BuildDefinition;

/* `salt` goes into every key: it is whatever else ends up in each image, such as the gateway's CA. Free
 * `definition` even if this fails. */
int build_definition_parse(json_t *request, const char *tenant, Str salt, BuildDefinition *definition,
                           Error *err);
void build_definition_free(BuildDefinition *definition);

/* The key of the stage's image after its first `count` steps. */
Sha256 stage_key(const Stage *stage, size_t count);
