/* A sandbox's spec: the record of what it was asked to be, with every default filled in, and of the few
 * facts about it that must outlive the server.
 *
 * It is parsed once, from a create request or from the store, and the rest of the server reads its fields.
 * A spec owns everything that it points to. Nothing here yields; sandbox_store_spec() makes a change
 * durable. */
#pragma once

#include "base/units.h"
#include "image/template.h"
#include "sandbox/effective_policy.h"
#include "sandbox/volume_mounts.h"
#include "vmm/vmm.h"

#define MAX_TTL (3650 * DAY)

/* The member of a stored sandbox or secret that holds its annotations. It is named for their first user. */
#define ANNOTATIONS_MEMBER "e2b"

enum {
    MAX_CHECKPOINTS = 100,
};

/* How long a sandbox may be idle before each of these is done to it. 0 means never. */
typedef struct {
    usec_t pause, suspend, remove;
} IdlePolicy;

/* What `expires` means. A time to live runs in every state. A timeout stops while the sandbox is suspended,
 * and starts again when it is resumed. */
typedef enum {
    EXPIRY_TTL,
    EXPIRY_TIMEOUT_REMOVES,
    EXPIRY_TIMEOUT_SUSPENDS,
} ExpiryKind;

/* An approver's answer that covers every later request with the same method, host and path. */
typedef struct {
    char subject[65];     /* a digest of those */
    char approval_id[33]; /* of the request that was answered */
    bool is_approved;
} TaskAnswer;

typedef struct {
    /* These strings are never NULL. One that does not apply is empty. */
    char *tenant, *template, *template_digest, *user, *created;
    char *workdir;     /* empty for each user's home */
    char *key;         /* the id of the API key that created the sandbox, or its first ancestor */
    char *parent;      /* the id of the sandbox that it was forked from */
    char *port_secret; /* signs the tokens for its ports */
    char *idempotency_key, *request_digest; /* digests of the create request's Idempotency-Key and body */

    char *name; /* NULL if it has none */

    json_t *env, *labels; /* maps from strings to strings */
    EffectivePolicy *policy;

    const VmmDriver *driver;
    json_t *platform; /* that its VMM was started on, for platform.h; NULL before the first start */
    VmSize size;
    uint64_t disk_rate; /* 0 for no limit */
    VolumeMounts volumes;
    json_t *workspace; /* see protocol/workspace.h; NULL if it has none */

    usec_t expires; /* on the wall clock; 0 for never */
    ExpiryKind expiry;
    IdlePolicy idle;
    usec_t checkpoint_every; /* 0 for never */
    uint64_t checkpoint_keep;
    bool leased;     /* it is removed when its last client disconnects */
    bool is_builder; /* it runs the steps of a template's build */
    bool is_helper;  /* it serves one request about the files of a volume */

    /* These three are for a fleet. */
    uint64_t epoch; /* of its placement on this node */
    uint64_t
        volumes_epoch; /* at which the node last fetched its volumes; its copies are stale at any later one */
    bool is_moving;    /* it was suspended only to wake on another node, so its timeout runs on */
    struct Ticket *ticket; /* the control server's request that it is being created for; never stored */

    Strv forked_by; /* the ids of the keys, other than `key`, that forked it or an ancestor */
    TaskAnswer *answers;
    size_t n_answers;

    uint64_t identity_flags; /* for the guest's next REQ_IDENTITY */
    uint64_t revision;       /* how often the spec has been stored since it was made */

    /* An object with the stored members that have no field above. They are written back unchanged, and forks
     * inherit them. An API keeps what only it needs here, under its own name. */
    json_t *extensions;
} SandboxSpec;

/* From the body of a create request, except for its policy: `policy` starts out allowing nothing. */
int spec_from_request(json_t *request, const Template *template, const char *tenant, const VmmDriver *driver,
                      SandboxSpec *ret, Error *err);

/* For a fork: a copy without the parent's name, idempotency key, port secret and lease. Its volumes are
 * read-only. */
SandboxSpec spec_for_fork(const SandboxSpec *parent, const char *parent_id);

/* For a sandbox whose stored spec is lost. It allows no traffic. `name` may be NULL. */
SandboxSpec spec_minimal(const char *tenant, const char *name, const VmmDriver *driver, VmSize size);

/* The stored form. The spec keeps references into `json`, which must not be changed afterwards. */
int spec_from_json(json_t *json, SandboxSpec *ret, Error *err);
json_t *spec_to_json(const SandboxSpec *spec);

/* The idle policy and the checkpoint settings, as both the store and the API have them. */
json_t *spec_describe_timers(const SandboxSpec *spec);

/* Its "workspace" as the API has it, which may be null. */
json_t *spec_describe_workspace(const SandboxSpec *spec);

void spec_free(SandboxSpec *spec);
#define _spec_ _cleanup_(spec_free)

/* Replaces one of a spec's strings with a copy of `text`, as in spec_set_text(&spec.key, id). */
void spec_set_text(char **field, const char *text);

/* Takes a new reference to `policy`. For a sandbox that exists already, use sandbox_set_policy(). */
void spec_set_policy(SandboxSpec *spec, EffectivePolicy *policy);

/* Whether the sandbox is meant to survive a power cut. If not, none of its files need to be flushed. */
static inline bool spec_outlasts_client(const SandboxSpec *spec) {
    return !spec->leased && !spec->is_builder;
}

/* The `browser` template sets this variable, and whatever is built on that template inherits it. */
static inline bool browser_is_present(const SandboxSpec *spec) {
    return json_object_get(spec->env, "AIRLOCK_CDP_URL");
}

/* The size of a sandbox that does not ask for another. */
VmSize template_size(const Template *template);

/* A number of bytes, or text such as "2G", rounded up to a whole MiB. Leaves `*size` alone if the key is
 * absent. */
int bytes_from_request(const json_t *request, const char *key, uint64_t *size, Error *err);

/* Overrides `*size` with the "cpus", "memory" and "disk" of `request`. */
int size_from_request(const json_t *request, VmSize *size, Error *err);

/* Checks that `more` is an object of variables, and copies them into `env`. */
int env_merge(json_t *env, json_t *more, Error *err);

/* Adds to `env` the variables of a template's settings, and those that make programs trust the gateway. */
int env_of_template(const json_t *settings, json_t *env, Error *err);
