/* Finds what of a folder goes into a workspace: the files that git sees there, and the repositories that they
 * belong to. Nothing in the folder is changed, and none of its hooks or filters is run. */
#pragma once

#include "copy/in_filter.h"
#include "workspace/tree_files.h"

/* The folder's own repository, a submodule, or any other repository inside it. */
typedef struct {
    char *prefix; /* of its paths in the folder: empty, or ending with a slash */
    char *top, *git_dir;
    GitId head; /* empty before the first commit */
    bool is_sha256;
} Repository;

static inline GitRepository repository_git(const Repository *repository) {
    return (GitRepository){repository->git_dir, repository->top};
}

/* Returns 1 if `top` is the top of a work tree, and else 0. The caller frees `ret` in any case. Yields. */
int repository_open(const char *top, const char *prefix, Repository *ret, Error *err);
void repository_free(Repository *repository);

/* The top of the work tree that the absolute `folder` is in, or NULL. The caller frees it. */
char *repository_find_top(const char *folder);

/* Zero is a valid initial state. Paths are from the top. */
typedef struct {
    char *top;
    ARRAY_OF(Repository) repositories; /* each before those inside it */
    Repository enclosing; /* that the folder is only a part of, or zeroed; its history is not sent */
    TreeFiles files;
    json_t *folders;   /* a set */
    json_t *committed; /* a listing of the files in each repository's HEAD; see git_list_tree() */
    json_t *tracked;   /* the same, for each one's index, and the enclosing one's */

    /* The set of files whose bytes on the disk git does not see: it has been told to assume that they are
     * unchanged, or it encrypts them. People keep passwords in both kinds. */
    json_t *concealed;

    CopyInFilter filter;
    LeftOut credentials;
} Checkout;

/* Yields. */
int checkout_read(Checkout *checkout, const char *folder, Error *err);
void checkout_free(Checkout *checkout);

/* The innermost one that holds `path`, or NULL. For "" that is the folder's own. */
const Repository *checkout_repository_of(const Checkout *checkout, const char *path);

/* Tells a folder from one of the same name on another machine, or from one made in its place. The caller
 * frees it. */
char *folder_identity(const char *folder);
