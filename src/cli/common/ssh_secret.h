/* What `secret set` does for an SSH key: it finds the host keys to pin, and takes the passphrase off the key.
 * The passphrase and the rest of known_hosts never leave the caller's machine. */
#pragma once

#include "cli/common/args.h"
#include "secret/secret.h"

/* Sets the request's "known_hosts", from --known-hosts or else from the caller's own files. */
int ssh_secret_add_pins(const Args *args, const Destinations *destinations, json_t *request, Error *err);

/* Sets the request's "value" from the text of a private key. If that needs a passphrase, takes it from
 * --passphrase-file, or asks for it as ssh does: with SSH_ASKPASS, or on the terminal. */
int ssh_secret_add_key(const Args *args, Str text, json_t *request, Error *err);
