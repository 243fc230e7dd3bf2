/* Turns files on the host into a git tree. The tree holds their bytes as they are on the disk: no attribute
 * or filter is read, so LFS files, line ends and submodules need no handling of their own. Every call yields.
 */
#pragma once

#include <sys/stat.h>

#include "workspace/scratch.h"

typedef struct {
    char *path;   /* from the top */
    char *source; /* the absolute path of its bytes */
    struct stat status;
    GitId id;
    bool is_known; /* the guest's history has an object with that id, so it need not be stored */
} TreeFile;

typedef ARRAY_OF(TreeFile) TreeFiles;

/* Adds a regular file or a link below `top`. No link may lead to it. */
void tree_files_add(TreeFiles *files, const char *top, const char *path, const struct stat *status);
void tree_files_free(TreeFiles *files);

/* Finds the id of each file that `listing` has too, and whether it is the listed one. */
int tree_files_compare(const Scratch *scratch, TreeFiles *files, const json_t *listing, Error *err);

/* Stores the trees, and the files that are not known. */
int tree_files_store(const Scratch *scratch, TreeFiles *files, GitId *ret, Error *err);
