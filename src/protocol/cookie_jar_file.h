/* The encrypted file that holds a sandbox's cookies. Its gateway writes it, and the vault reads it to save a
 * profile. The server passes the file around and copies it for a fork, but does not have the key.
 *
 * After a header, each cookie has a fixed-size slot, and is encrypted on its own. All calls block. */
#pragma once

#include "secret/cookie_jar.h"

/* Fills an empty jar. A cookie that was being written in a crash is left out. */
int jar_file_read(int file, const uint8_t *key, Jar *jar, Error *err);

/* Writes the cookies that are not saved yet. */
int jar_file_write(int file, const uint8_t *key, Jar *jar, Error *err);

/* Evicted cookies follow the slots, one after another, and both of these advance a `position` among them.
 * Reading returns 0 at the end. Writing takes them out of the jar. */
int jar_file_read_evicted(int file, const uint8_t *key, uint64_t *position, Cookie **ret, Error *err);
int jar_file_write_evicted(int file, const uint8_t *key, uint64_t *position, Jar *jar, Error *err);
