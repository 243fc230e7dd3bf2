/* What a sandbox was asked to be, with every default filled in. The JSON is what gets stored. */
#pragma once

#include "image/template.h"
#include "policy/policy.h"
#include "vmm/vmm.h"

#define MAX_TTL (3650 * DAY)

/* Beside the fields here, the JSON has "key" if an API key made the sandbox, "port_secret", and the
 * "idempotency_key" and "request_digest" of the request if it had the former. */
typedef struct {
    json_t *json;
    const char *tenant, *name, *template, *user, *created;
    const VmmDriver *driver;
    VmSize size;
    uint64_t disk_rate; /* 0 for no limit */
    usec_t expires;     /* on the wall clock; 0 for never */
    json_t *env, *policy, *labels;
    bool leased; /* lives only while some client holds on to it */
} SandboxSpec;

/* From the body of a create request. */
int spec_from_request(json_t *request, const char *tenant, const VmmDriver *driver, SandboxSpec *ret,
                      Error *err);

int spec_from_json(json_t *json, SandboxSpec *ret, Error *err);
void spec_free(SandboxSpec *spec);
#define _spec_ _cleanup_(spec_free)

/* "cpus", "memory" and "disk" of `request`, or the defaults. */
int size_from_request(const json_t *request, VmSize *ret, Error *err);

/* A number of seconds, or text such as "5m". Leaves `*ret` alone if the key is absent. */
int duration_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err);

/* Checks that `more` is an object of variables, and lays it over `env`. */
int env_merge(json_t *env, json_t *more, Error *err);
