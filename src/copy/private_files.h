/* Stops a guest from making the next copy into a sandbox include the host's ignored files.
 *
 * What git ignores depends on files that come back from a guest: .gitignore, the index, and which folders are
 * repositories. So before the first of those is written, we note what is ignored in the destination. After
 * the copy, each of those files that is still the host's own, and that git no longer ignores, is added to a
 * PRIVATE_LIST in its folder. Copies in obey those lists, and no guest can write one. */
#pragma once

#include "archive/tar.h"
#include "base/json.h"

/* Zero is a valid initial state. It serves one copy out. */
typedef struct {
    char *top;       /* NULL until the ignored files have been noted */
    json_t *ignored; /* a set of paths */
    json_t *written; /* for each path at or below those that the copy writes, the inode that it had before */
    json_t *ancestors; /* the set of folders that are above any path in the other two */
} PrivateFiles;

/* Whether the path is a PRIVATE_LIST, or lies below something of that name. */
bool private_list_covers(const char *path);

/* To be called for each entry before it is written. Yields. */
void private_files_expect(PrivateFiles *files, const TarEntry *entry);

/* Writes the lists, and tells the user. Call it however the copy ended. Yields. */
void private_files_finish(PrivateFiles *files);
void private_files_free(PrivateFiles *files);
