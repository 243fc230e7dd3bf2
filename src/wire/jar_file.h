/* A sandbox's cookies on disk. Its gateway writes them, and the vault reads them for a profile. The server
 * hands the file round and copies it for a fork, but does not have the key. */
#pragma once

#include "policy/jar.h"

/* Into an empty jar. A cookie that was being written in a crash is left out. */
int jar_file_read(int file, const uint8_t *key, Jar *jar, Error *err);

/* Those that are unsaved. */
int jar_file_write(int file, const uint8_t *key, Jar *jar, Error *err);
