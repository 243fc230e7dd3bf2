/* The keys that `airlock login` has saved: a JSON object from a server's URL to its key, in
 * $XDG_CONFIG_HOME/airlock/keys.json. The calls block. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends the key for that server, if there is one. */
void saved_key_find(const char *url, Buf *out);

/* With no `key`, forgets the server's. */
int saved_key_store(const char *url, const char *key, Error *err);
