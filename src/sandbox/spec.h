/* What a sandbox was asked to be, with every default filled in. The JSON is what gets stored. */
#pragma once

#include "base/units.h"
#include "image/template.h"
#include "policy/policy.h"
#include "vmm/vmm.h"

#define MAX_TTL (3650 * DAY)

enum {
    SPEC_VERSION = 1,
    MAX_CHECKPOINTS = 100,
};

/* After how long an idle sandbox goes each step further; 0 for never. */
typedef struct {
    usec_t pause, suspend, remove;
} IdlePolicy;

/* Beside the fields here, the JSON has "key" if an API key made the sandbox, "template_digest", "parent" if
 * it is a fork, "port_secret", the "platform" of its VMM, the "news" for its guest, its "terms", its
 * "revision", the keys that it was "forked_by", the "answers" that stand for the whole task, and the
 * "idempotency_key" and "request_digest" of the request if it had the former. For "on_timeout" see timeout.h,
 * and for "e2b" api/e2b/e2b.h. */
typedef struct {
    json_t *json;
    const char *tenant, *name, *template, *user, *created;
    const char *workdir; /* empty for each user's home */
    const VmmDriver *driver;
    VmSize size;
    uint64_t disk_rate; /* 0 for no limit */
    usec_t expires;     /* on the wall clock; 0 for never */
    IdlePolicy idle;
    usec_t checkpoint_every; /* 0 for never */
    uint64_t checkpoint_keep;
    json_t *env, *labels;
    bool leased;     /* lives only while some client holds on to it */
    bool is_builder; /* its disk is a template's image in the making */
} SandboxSpec;

/* See terms.h. Borrowed until the caller next waits. */
static inline json_t *spec_terms(const SandboxSpec *spec) {
    return json_object_get(spec->json, "terms");
}

/* If not, a power cut ends it anyway, so nothing of it needs to be flushed. */
static inline bool spec_outlasts_client(const SandboxSpec *spec) {
    return !spec->leased && !spec->is_builder;
}

/* How often a spec has been stored since it was made. */
static inline json_int_t spec_revision(const json_t *spec) {
    return json_integer_value(json_object_get(spec, "revision"));
}

/* From the body of a create request, all but its policy. */
int spec_from_request(json_t *request, const Template *template, const char *tenant, const VmmDriver *driver,
                      SandboxSpec *ret, Error *err);

/* For a fork: all but what names the parent, or ties it to a client. */
int spec_inherit(const SandboxSpec *parent, const char *parent_id, SandboxSpec *ret, Error *err);

int spec_from_json(json_t *json, SandboxSpec *ret, Error *err);
void spec_free(SandboxSpec *spec);
#define _spec_ _cleanup_(spec_free)

/* That a sandbox has unless it asks for another. */
VmSize template_size(const Template *template);

/* Changes `*size` by the "cpus", "memory" and "disk" of `request`. */
int size_from_request(const json_t *request, VmSize *size, Error *err);

/* Checks that `more` is an object of variables, and lays it over `env`. */
int env_merge(json_t *env, json_t *more, Error *err);

/* Adds to `env` the variables of a template's settings, and those that make programs trust the gateway. */
int env_of_template(const json_t *settings, json_t *env, Error *err);
