/* The gateway as an SSH client. */
#pragma once

#include "gateway/session.h"
#include "gateway/ssh/link.h"

/* Dials, checks the host's key against the secret's pins, and signs in. Until the key has matched, the server
 * learns neither the user nor the public key. `link` starts zeroed, and the caller frees it even on failure.
 * Yields. */
int ssh_client_sign_in(Session *session, SshLink *link, Error *err);
