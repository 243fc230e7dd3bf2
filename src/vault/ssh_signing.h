/* Signs SSH sign-ins, so that the private key never leaves the vault.
 *
 * The gateway is not trusted to say whom it is talking to. What a client signs begins with the session's id,
 * and in the key exchange the server has signed that same id with its host key. The gateway has to show that
 * signature, as OpenSSH's client does to its agent (session-bind@openssh.com). So whoever takes over a
 * gateway can sign in only as the secret's user, and only to a server that has a pinned key. */
#pragma once

#include "vault/vault.h"

/* `request` has the "host" and the "port", and in base64 the "data" to sign, the "host_key", and the
 * "host_signature" of the session's id. Gives {"signature"}, which the caller owns. Yields. */
int ssh_sign_for_gateway(const Secret *secret, const json_t *request, json_t **ret, Error *err);

/* Appends, as ssh-keygen would write it, the host key that the tenant's gateways show to their guests. It is
 * always the same. Yields. */
int ssh_gateway_key_derive(Vault *vault, const char *tenant, Buf *out, Error *err);
