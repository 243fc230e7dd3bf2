/* Keeps the host's secrets out of a folder that goes into a sandbox: the files that git ignores, and the
 * credentials in git's own files. A file that the user has named goes as it is. */
#pragma once

#include "archive/tar.h"
#include "base/json.h"
#include "copy/left_out.h"

/* Names more files of its folder to leave out, one on each line; see private_files.h. */
#define PRIVATE_LIST ".airlock-private"

/* Zero is a valid initial state. It serves one source, whose path is absolute and leads through no link. */
typedef struct {
    json_t *ignored; /* a set of paths */
    char *covered;   /* the outermost folder around the current entry for which .gitignore has been read */
    LeftOut files, credentials;
} CopyInFilter;

/* For a TreeFilter. Yields. */
int copy_in_judge(void *context, TarEntry *entry, Error *err);

/* For a path whose folder has been judged. */
bool copy_in_is_ignored(const CopyInFilter *filter, const char *path);

void copy_in_filter_report(CopyInFilter *filter);
void copy_in_filter_free(CopyInFilter *filter);
