/* Keeps the host's secrets out of a folder that is copied into a sandbox: the files that git ignores, and the
 * credentials in git's own files. A file that the user names is copied unchanged. */
#pragma once

#include "archive/tar.h"
#include "base/json.h"
#include "copy/left_out.h"

/* A file that lists, one to a line, more names in its folder to leave out; see private_files.h. */
#define PRIVATE_LIST ".airlock-private"

/* Zero is a valid initial state. It serves one source, whose path is absolute and leads through no link. */
typedef struct {
    json_t *ignored; /* a set of paths */
    char *covered;   /* the outermost folder around the current entry for which .gitignore has been read */
    LeftOut files, credentials;
} CopyInFilter;

/* For a TreeFilter. Yields. */
int copy_in_judge(void *context, TarEntry *entry, Error *err);

/* Reads the rules that begin in `folder`, as copy_in_judge() does. Folders above it come first. Yields. */
int copy_in_enter_folder(CopyInFilter *filter, const char *folder, bool is_named, Error *err);

/* Valid only once the folder that holds `path` has been entered. */
bool copy_in_is_ignored(const CopyInFilter *filter, const char *path);

/* Tells the user what was left out. */
void copy_in_filter_report(CopyInFilter *filter);
void copy_in_filter_free(CopyInFilter *filter);
