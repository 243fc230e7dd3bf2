/* Knows the files that a tool on the host runs without being asked: when a folder is opened or entered, at a
 * commit, or at a login. Some are known by their names. Others are named in git's settings, or are reached by
 * a link from such a file. Git directories themselves are git_dir.h's subject. */
#pragma once

#include "base/json.h"

/* Zero is a valid initial state. */
typedef struct {
    json_t *paths;        /* by folded path: true for an autorun path, false for a folder above one */
    json_t *repositories; /* the set of git directories whose settings have been read */
    Strv hook_folders;    /* relative core.hooksPath values from global settings; they apply anywhere */
    char *last_path;      /* of the previous entry */
} Autorun;

/* Whether an entry at the absolute `path` would be such a file or, as a link, would redirect one. `type`
 * is from st_mode. It also covers the files that links lead to, as when .envrc is a link; those are looked
 * for in the checkout around the first entry. Yields. */
bool autorun_covers(Autorun *autorun, const char *path, mode_t type);

/* The same, for a path in the checkout `top`. Names above `top` do not count, so a checkout may be in a
 * folder such as .idea. Yields. */
bool autorun_covers_below(Autorun *autorun, const char *top, const char *path, mode_t type);

/* Whether a folded path is such a file by its name alone. */
bool autorun_has_name(const char *folded);

void autorun_free(Autorun *autorun);
