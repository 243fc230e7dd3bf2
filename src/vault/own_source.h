/* The SecretSource of a vault that has the master key. */
#pragma once

#include "vault/vault.h"

extern const SecretSource own_source;
