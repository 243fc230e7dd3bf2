/* A temporary git repository, in which the host's git does all its work on a workspace.
 *
 * We write its every setting, and git reads no others there: not the user's, and none from a guest. It has no
 * hooks, and no work tree in which to find attributes. A guest's objects go only here, where git's memory and
 * files are limited. Every call that takes an Error yields. */
#pragma once

#include "copy/diff.h"
#include "copy/git.h"

typedef struct {
    char *path; /* of the git directory, which is also the place for other temporary files */
    GitRepository git;
    bool is_sha256;
    ARRAY_OF(Str) mappings;
} Scratch;

int scratch_open(Scratch *scratch, bool is_sha256, Error *err);

/* Deletes it. A zeroed Scratch may be closed. */
void scratch_close(Scratch *scratch);

/* Makes an empty git directory at `path`, whose parent must exist. */
int git_dir_create(const char *path, bool is_sha256, Error *err);

/* Writes `name` in `folder`. */
int write_in_folder(const char *folder, const char *name, Str bytes, Error *err);

/* Lets the git directory `git_dir` read the objects of the user's `repository`. */
int git_dir_borrow_objects(const char *git_dir, GitRepository repository, Error *err);

/* A descriptor for a new file that has no name. */
int scratch_new_file(const Scratch *scratch, Error *err);

/* Runs git with `input`, and gives its output, which may be large. That is valid until the Scratch is closed.
 */
int scratch_capture(Scratch *scratch, const char *const *arguments, Str input, Str *ret, Error *err);

/* Compares two trees or commits. `options` are for `git diff-tree`, and may be NULL. */
int scratch_diff(const Scratch *scratch, const char *from, const char *to, const char *const *options,
                 Diff *ret, Error *err);

/* Fills in the content of each version of each file. */
int scratch_load_contents(Scratch *scratch, Diff *diff, Error *err);

/* Runs git with `input`, and takes its output for one id. */
int git_run_for_id(GitRepository repository, const char *const *arguments, Str input, GitId *ret, Error *err);

/* Runs git, and takes its output for one line. The caller frees it. */
int git_run_for_line(GitRepository repository, const char *const *arguments, char **ret, Error *err);

/* An object that maps each path in a tree to "MODE ID". The tree "" is empty. */
int git_list_tree(GitRepository repository, const char *tree, json_t **ret, Error *err);

/* The mode and id of `path` in such a listing. */
FileVersion listed_version(const json_t *listing, const char *path);

/* Appends a line for git's input, quoted so that it may hold any bytes. */
void git_append_quoted_line(Buf *out, const char *text);

/* Appends an entry for git_write_tree(). A version with no mode removes the path. */
void git_append_entry(Buf *entries, const FileVersion *version, const char *path);

/* Stores the tree that `entries` make of the tree or commit `start`, which may be "". */
int git_write_tree(const Scratch *scratch, const char *start, Str entries, GitId *ret, Error *err);
