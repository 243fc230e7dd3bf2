/* Single sign-on, by OpenID Connect's authorization code flow with PKCE.
 *
 * The console's page or `airlock login` sends the person to the provider, and gets the code. It keeps the
 * state, the nonce and the verifier meanwhile, so the server keeps nothing, and any replica can finish a
 * sign-in. The server redeems the code, and makes an API key that names the person and soon expires. Every
 * call yields.
 *
 * The nonce that the provider sees is a hash of the server's URL and the client's own nonce. So a server that
 * is given a code cannot redeem it at another. */
#pragma once

#include "policy/address.h"
#include "service/caller.h"

/* Gives {"authorization_endpoint", "client_id", "scope", "url"}. Fails with -ENOENT if config.yaml has no
 * `sso`. */
int service_describe_sso(Service *service, json_t **ret, Error *err);

/* `request` is as the body of POST /v1/sso/sessions. `*ret` becomes the person. With `secret`, that gets
 * their key. If this ends an earlier sign-in, `ended_id` gets its key's id, even on failure. */
int service_sign_in(Service *service, const Address *source, json_t *request, Buf *secret,
                    char ended_id[KEY_ID_SIZE], Caller *ret, Error *err);

/* Removes the caller's key, which must be from a sign-in. `removed_id` is as for service_remove_key(). */
int service_sign_out(const Caller *caller, char removed_id[KEY_ID_SIZE], Error *err);
