/* The two kinds of variable that a dev container's files use: devcontainer.json's ${localEnv:NAME} and its
 * like, and the shell's kind in Compose files, env files and a feature's containerEnv.
 *
 * Nothing here reads the host's variables. Values that the user gave stand in for them, and a warning names
 * each that is missing. A setting that becomes empty is dropped, so that the default applies, and so that an
 * empty variable hides no secret's placeholder. */
#pragma once

#include "template/devcontainer/project.h"

/* A variable is left as it is if its source here is NULL. */
typedef struct {
    Project *checkout;
    const json_t *given;          /* ${localEnv:NAME}; never left as it is */
    const json_t *container_env;  /* ${containerEnv:NAME} */
    const char *local_folder;     /* ${localWorkspaceFolder} */
    const char *container_folder; /* ${containerWorkspaceFolder} */
} Substitution;

/* Copies `value`, with the variables in its strings replaced. */
int substitute(const Substitution *with, const json_t *value, json_t **ret, Error *err);

typedef struct {
    Project *checkout;
    const json_t *known;
    bool stands_for_host; /* so a missing variable gets a warning */
} Interpolation;

/* Replaces $NAME, ${NAME}, and ${NAME:-word} with any of - + ? and with or without the colon. $$ is a dollar.
 */
int interpolate(const Interpolation *with, Str text, Buf *out, Error *err);

/* Sets `key` in `object` to the interpolated text, unless that has become empty. */
int interpolate_into(const Interpolation *with, Str text, json_t *object, Str key, Error *err);

/* Adds the variables of an env file to `env`. Compose unquotes and interpolates values; Docker takes them
 * raw. A file that is missing gets a warning, as does one that git ignores, since it is likely to hold
 * secrets. */
int env_file_read(const Interpolation *with, const char *path, bool is_raw, json_t *env, Error *err);
int env_file_parse(const Interpolation *with, Str text, bool is_raw, json_t *env, Error *err);

/* The length of the shell variable's name that `text` begins with, or 0. */
size_t variable_name_length(Str text);
