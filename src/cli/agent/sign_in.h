/* Finds the user's credential for an agent's model, and stores it as a secret. The sandbox gets only the
 * placeholder. Every call that takes an Error yields. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "base/json.h"

/* Zero stands for an agent that needs no credential. */
typedef struct {
    json_t *way;  /* a copy of one of the preset's `sign_in`, with its "env" complete */
    char *secret; /* its name */
    Buf value;    /* empty if the secret is stored already */
    usec_t expires;
} SignIn;

void sign_in_free(SignIn *sign_in);

/* Identifies this user of this machine. The members of a team share a tenant, and must not get each other's
 * credentials or sandboxes. */
const char *user_fingerprint(void);

/* `wanted` names one of the ways, or is NULL for the first that has a credential. `given` are the names of
 * the secrets that the user has asked for. Stores nothing. Free `*ret` even if this fails. */
int sign_in_choose(const char *agent, const json_t *preset, const char *wanted, const json_t *given,
                   SignIn *ret, Error *err);

/* `client` is the output of the `oauth.client` script, for a way that has one. */
int sign_in_store(const SignIn *sign_in, Str client, Error *err);

/* Whether `secret` has a name that sign_in_choose() could give to this user's credential for that agent. */
bool sign_in_is_personal(const char *agent, const char *secret);
