/* Tells which part of a git directory a path is, if any; see gitrepository-layout(5).
 *
 * Git takes any folder for a repository if it has a valid HEAD, and either `objects` and `refs`, or
 * `commondir`. Those can arrive in any order, and over several copies. So here a folder counts as a git
 * directory as soon as it has such a HEAD, or is called ".git". */
#pragma once

#include "base/str.h"

typedef enum {
    GIT_NONE,    /* an ordinary file or folder */
    GIT_DOT_GIT, /* ".git" itself */
    GIT_HEAD,
    GIT_CONFIG,
    GIT_INDEX,
    GIT_OBJECT,
    GIT_DATA,    /* refs and messages */
    GIT_LOG,     /* the same, but it may quote a URL */
    GIT_BASE,    /* data that changes the meaning of other files */
    GIT_CONTROL, /* it can make git run a command, or look elsewhere */
    GIT_NESTED,  /* holds further git directories */
    GIT_UNKNOWN, /* in a ".git", and none of git's */
} GitPart;

/* `path` is absolute, and need not exist. This examines the folders above it. */
GitPart git_part_of(const char *path, bool is_folder);

/* The same for each entry of a copy in turn, and quicker for those that share a folder. `*plain_folder`
 * begins as NULL, and the caller frees it after the last. */
GitPart git_part_of_next(char **plain_folder, const char *path, bool is_folder);

/* True for whatever git would accept, and a little more. */
bool git_head_is_valid(Str content);

/* Whether `path` is called HEAD, and lies beside something that git would obey if the folder were a git
 * directory. */
bool git_head_would_activate(const char *path);
