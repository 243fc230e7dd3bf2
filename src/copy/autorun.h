/* The places, outside git directories, whose files a tool on the host runs without being asked: when a folder
 * is opened or entered, at a commit, or at a login. Some are known by their names. Others are named by git's
 * settings, or are reached by a link from such a place. */
#pragma once

#include "base/json.h"

/* Zero is a valid initial state. */
typedef struct {
    json_t *places;       /* by folded path: true for a place, and false for a folder on the way to one */
    json_t *repositories; /* a set of those whose settings have been read */
    Strv hook_folders; /* relative ones from the global settings, which hold for repositories yet to come */
    char *last_path;
} Autorun;

/* Whether an entry at the absolute `path` would be in such a place or, as a link, would redirect one. `type`
 * is from st_mode. Yields. */
bool autorun_covers(Autorun *autorun, const char *path, mode_t type);

void autorun_free(Autorun *autorun);
