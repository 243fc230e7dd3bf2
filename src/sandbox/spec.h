/* What a sandbox was asked to be, with every default filled in. The JSON is what gets stored. */
#pragma once

#include "base/units.h"
#include "image/template.h"
#include "policy/policy.h"
#include "vmm/vmm.h"

#define MAX_TTL (3650 * DAY)

/* Beside the fields here, the JSON has "key" if an API key made the sandbox, "port_secret", its
 * "terms", the "answers" that stand for the whole task, and the "idempotency_key" and "request_digest" of the
 * request if it had the former. */
typedef struct {
    json_t *json;
    const char *tenant, *name, *template, *user, *created;
    const VmmDriver *driver;
    VmSize size;
    uint64_t disk_rate; /* 0 for no limit */
    usec_t expires;     /* on the wall clock; 0 for never */
    json_t *env, *labels;
    bool leased; /* lives only while some client holds on to it */
} SandboxSpec;

/* See terms.h. Borrowed until the caller next waits. */
static inline json_t *spec_terms(const SandboxSpec *spec) {
    return json_object_get(spec->json, "terms");
}

/* From the body of a create request, all but its policy. */
int spec_from_request(json_t *request, const char *tenant, const VmmDriver *driver, SandboxSpec *ret,
                      Error *err);

int spec_from_json(json_t *json, SandboxSpec *ret, Error *err);
void spec_free(SandboxSpec *spec);
#define _spec_ _cleanup_(spec_free)

/* "cpus", "memory" and "disk" of `request`, or the defaults. */
int size_from_request(const json_t *request, VmSize *ret, Error *err);

/* Checks that `more` is an object of variables, and lays it over `env`. */
int env_merge(json_t *env, json_t *more, Error *err);
