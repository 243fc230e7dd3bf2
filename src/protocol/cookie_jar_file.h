/* A sandbox's cookies on disk. Its gateway writes them, and the vault reads them for a profile. The server
 * hands the file round and copies it for a fork, but does not have the key. */
#pragma once

#include "secret/cookie_jar.h"

/* Into an empty jar. A cookie that was being written in a crash is left out. */
int jar_file_read(int file, const uint8_t *key, Jar *jar, Error *err);

/* Those that are unsaved. */
int jar_file_write(int file, const uint8_t *key, Jar *jar, Error *err);

/* Evicted cookies follow the slots, one after another, and both of these advance a `position` among them.
 * Reading returns 0 at the end. Writing takes them out of the jar. */
int jar_file_read_evicted(int file, const uint8_t *key, uint64_t *position, Cookie **ret, Error *err);
int jar_file_write_evicted(int file, const uint8_t *key, uint64_t *position, Jar *jar, Error *err);
