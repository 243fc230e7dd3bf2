/* OAuth 2 (RFC 6749): what is said to a token endpoint, and what it answers. There is no I/O here. */
#pragma once

#include "base/clock.h"
#include "vault/secrets.h"

/* From the "oauth" of a request to store a secret. */
int oauth_from_request(json_t *oauth, Secret *secret, Error *err);

/* {"url", "authorization", "body"}, for the errand. */
json_t *oauth_request(const Secret *secret);

typedef struct {
    Buf token;
    usec_t life;
    bool is_rotated; /* the secret has a new refresh token, whatever else went wrong */
} OAuthGrant;

int oauth_read_answer(unsigned status, Str body, Secret *secret, OAuthGrant *ret, Error *err);
