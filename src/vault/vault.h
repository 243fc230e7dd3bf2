/* The vault holds the master key, the secrets and the CA's key.
 *
 * The server stores and lists secrets here, and can read none back. For each sandbox it passes in one end
 * of a socket with the names of that sandbox's secrets: a grant. Whoever holds the other end is sent those
 * secrets, and may ask for certificates. The grant lasts as long as the socket, so there is no table of
 * sandboxes to go stale. */
#pragma once

#include "base/error.h"

int vault_main(Error *err);
