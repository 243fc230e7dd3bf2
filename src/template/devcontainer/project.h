/* The folder that holds a dev container's files, and the only one of the host's that it may read.
 *
 * A dev container's paths are resolved as if the checkout were at /workspaces/NAME, which is where a
 * container has it by default. So they neither reveal nor depend on where it really is. Every `path` here is
 * such an absolute path, and only project_locate() turns one into the host's. */
#pragma once

#include "base/json.h"

typedef struct {
    char *root;       /* on the host, with no link in it */
    char *path;       /* /workspaces/NAME */
    json_t *ignored;  /* the set of the host's paths that a copy of the checkout leaves out */
    json_t *warnings; /* a list, which the caller owns */
    size_t expanded;  /* the bytes that variables have expanded to so far */
} Project;

/* Free `checkout` even if this fails. */
int project_open(Project *checkout, const char *folder, json_t *warnings, Error *err);
void project_free(Project *checkout);

/* These work on the text alone. The caller frees what the first two return. */
char *path_resolve(const char *folder, const char *path);
char *path_parent(const char *path);

/* What follows `folder` in `path`, which is empty or begins with a slash. NULL if `path` lies elsewhere. */
const char *path_below(const char *path, const char *folder);

/* `path` as the user knows it, for messages. */
const char *project_label(const Project *checkout, const char *path);

/* Gives the host's path, with no link in it. -EXDEV if that would lie outside the checkout. */
int project_locate(const Project *checkout, const char *path, char **ret, Error *err);

/* Whether a copy of the checkout leaves out what is at the host's path `located`. */
bool project_ignores(const Project *checkout, const char *located);

/* Appends a text file of up to 4 MiB. */
int project_read(const Project *checkout, const char *path, Buf *out, Error *err);

/* Adds a warning, unless it is there already. */
void checkout_warn(const Project *checkout, const char *format, ...) _printf_(2, 3);
