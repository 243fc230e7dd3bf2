/* What a sandbox was asked to be, with every default filled in. The JSON is what gets stored. */
#pragma once

#include "image/template.h"
#include "policy/policy.h"
#include "vmm/vmm.h"

typedef struct {
    json_t *json;
    const char *tenant, *name, *template, *user, *created;
    const VmmDriver *driver;
    VmSize size;
    json_t *env, *policy;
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

/* Checks that `more` is an object of variables, and lays it over `env`. */
int env_merge(json_t *env, json_t *more, Error *err);
