/* Builds requests to an OAuth 2 token endpoint (RFC 6749), and parses its responses. No I/O: the launcher
 * makes the call. */
#pragma once

#include "base/clock.h"
#include "vault/secrets.h"

/* Checks the "oauth" member of a request to store a secret, and copies it into `secret`. */
int oauth_from_request(json_t *oauth, Secret *secret, Error *err);

/* Returns {"url", "authorization", "body"} for the launcher. The caller owns it. */
json_t *oauth_request(const Secret *secret);

typedef struct {
    Buf token;
    usec_t life;
    bool is_rotated; /* the secret has a new refresh token; may be set even on failure */
} OAuthToken;

/* Fills in `*ret`, which starts zeroed, and whose token the caller frees. A new refresh token goes into
 * `secret`, which the caller must then store. */
int oauth_read_response(unsigned status, Str body, Secret *secret, OAuthToken *ret, Error *err);
