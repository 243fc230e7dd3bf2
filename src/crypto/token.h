/* Signed tokens: proof that this server granted something, which it can check later without having stored
 * the token. Port links, E2B's access tokens and upload links are all signed here.
 *
 * Each sandbox or build has a secret of its own, so its tokens are useless for any other. The claims say what
 * is granted. The caller must spell them so that no two grants have the same text. */
#pragma once

#include "crypto/primitives.h"

/* Printable text, to be stored whole. A caller may append to it, to get a separate secret for each purpose.
 */
RandomHex token_secret_new(void);

/* HMAC-SHA256 of `claims`. */
Sha256 token_sign(const char *secret, Str claims);

/* Compares in constant time. */
bool token_verify(const char *secret, Str claims, Str signature);
