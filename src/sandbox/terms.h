/* A sandbox's terms are all that follows from its policy: {"policy", "ceiling", "groups", "env"}. The ceiling
 * is the policy of the agent's key that set them, the groups are as they were then, and the variables are the
 * placeholders of its secrets and the like. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    const char *tenant;
    json_t *policy, *key_policy; /* either may be NULL */
    const json_t *earlier;       /* terms, whose groups and secrets need not exist any longer; may be NULL */
    json_t *warnings;
} TermsRequest;

int terms_make(const Node *node, const TermsRequest *request, json_t **ret, Error *err);

/* Logs how the sandbox's terms differ from `earlier`, which may be NULL. `by` says who changed them. */
int terms_record(const Sandbox *sandbox, const json_t *earlier, const char *by, Error *err);

/* Returns 1 once they are stored, recorded and in force, and all that they forbid has been cut. Returns 0,
 * and changes nothing, if the sandbox's terms are no longer `earlier`. */
int terms_replace(Sandbox *sandbox, json_t *earlier, json_t *terms, const char *by, Error *err);

/* For a policy that is no longer in force: removes those of its fleeting secrets that no sandbox has. */
void terms_release(Node *node, const char *tenant, const json_t *policy);
