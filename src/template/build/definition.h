/* A build definition: what a client asks the server to build, as stages of steps with every variable
 * resolved. docs/openapi.yaml has its JSON form, and template/dockerfile/compile.h makes one from a
 * Dockerfile. The structs borrow from that JSON. Nothing here yields. */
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

/* The files that a step or a mount takes: uploads, files of another stage, a download, or none. */
typedef struct {
    json_t *uploads; /* the keys of its tar streams, in order; only an image's layers have more than one */

    int from; /* the stage that it takes `sources` from, or -1 */
    json_t *sources, *excluded;
    int keeps_parents;
    Sha256 key; /* with `from`: of the tar stream of those files */

    /* A command that runs on the template of the stage `from`. `sources` are then taken from its working
     * folder. What it prints must tell one content from another, unless it is pinned to one. */
    json_t *download;
    int is_pinned;
    Sha256 printed; /* the digest of that, once it has run */
} StepFiles;

/* The key of its one tar stream, or NULL if it has none. */
static inline const char *step_files_key(const StepFiles *files) {
    return files->from >= 0 ? files->key.hex : json_string_value(json_array_get(files->uploads, 0));
}

typedef enum {
    MOUNT_BIND,
    MOUNT_CACHE,
    MOUNT_TMPFS,
    MOUNT_SECRET,
    MOUNT_FILE,
} MountType;

typedef struct {
    MountType type;
    json_t *json;
    const char *target; /* NULL for a secret that is only a variable */
    int is_read_only;
    StepFiles files; /* of a bind mount, or of a cache that is new */
    json_int_t uid, gid, mode, size;

    const char *id;       /* of a cache or a secret */
    const char *variable; /* for a secret, or NULL */
    int is_required;
    const char *content; /* of a file */
    Sha256 key;          /* under which a cache is kept between builds */
} StepMount;

typedef struct {
    StepKind kind;
    json_t *json;
    const char *text; /* for progress messages */
    size_t number;    /* among the steps of all stages, from 1 */
    Sha256 key;       /* of the image as it is after this step */
    StepFiles files;

    /* For STEP_COPY. */
    const char *to, *owner;
    const char *within;      /* the file or folder in its upload that it takes, or NULL for all */
    int mode;                /* -1 to keep each file's */
    const char *mode_change; /* a symbolic mode, or NULL */
    int unpacks, replaces;

    /* For STEP_RUN. */
    json_t *argv, *env, *uncached_env;
    const char *user, *cwd;
    int is_offline;
    StepMount *mounts;
    size_t n_mounts;
} Step;

/* The step's own files, and then those of each mount. NULL after the last. */
static inline const StepFiles *step_files(const Step *step, size_t index) {
    return index == 0 ? &step->files : index <= step->n_mounts ? &step->mounts[index - 1].files : NULL;
}

/* A stage starts from a template, from the result of its parent stage, or empty. */
typedef struct {
    Template template;
    int parent;       /* or -1 */
    Sha256 first_key; /* of the image before its first step */
    uint64_t disk;    /* its image's size */
    Step *steps;
    size_t n_steps;
    int no_cache_from; /* the first step that is run even if it is cached, or -1 */

    /* It has no RUN, and the template is not built on it. So it is not given the gateway's
     * CA, nor any other file that a sandbox needs, and a COPY of its root takes just what was put there. */
    bool holds_files_only;
} Stage;

typedef struct {
    Stage *stages; /* the last is the template */
    size_t n_stages, n_steps;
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

/* Parsing gives everything its key in the build cache. Call this to do so again, after downloads have run. */
void build_definition_make_keys(BuildDefinition *definition);

/* Does that for one download. */
void download_make_key(StepFiles *files);

/* The key of the stage's image after its first `count` steps. */
Sha256 stage_key(const Stage *stage, size_t count);
