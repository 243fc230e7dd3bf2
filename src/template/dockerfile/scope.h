/* The stage that is being compiled, as one of its instructions sees it. compile.c walks the Dockerfile, and
 * hands each instruction to its compiler in one of these. */
#pragma once

#include "template/dockerfile/inputs.h"
#include "template/dockerfile/parse.h"

/* Where a COPY or a mount takes files from. */
typedef struct {
    int stage;          /* its index in the definition, or -1 for a folder on the client */
    const char *folder; /* a named context, or NULL for the build's own */
} FileOrigin;

typedef struct Scope Scope;
struct Scope {
    BuildInputs *inputs;
    const json_t *arguments; /* the values given for ARGs */
    json_t *warnings;
    size_t *work; /* that all variables so far have taken; see word_expand() */

    /* Both may compile another stage first, and yield. The first is for a --from, and the second gives the
     * index of a stage that is just that template. */
    int (*find_origin)(const Scope *scope, const char *name, FileOrigin *ret, Error *err);
    int (*find_template_stage)(const Scope *scope, const char *name, Error *err);
    struct Compiler *compiler;
    size_t number; /* how many FROMs come before its own */

    /* {"steps", "env", "args", "user", "workdir", "shell", "volumes", "onbuild", "not_run"}. Before the first
     * FROM there is only "args". */
    json_t *stage;

    const Instruction *instruction; /* NULL for an image that is built with no Dockerfile */
    char escape;
    char place[160]; /* like "Dockerfile line 3" */
};

/* The ARGs and the ENVs, of which the ENVs win. The caller owns the result. */
json_t *scope_variables(const Scope *scope);

/* The caller frees what these leave in `*ret`. An absent flag leaves NULL. */
int scope_expand(const Scope *scope, Str word, char **ret, Error *err);
int scope_expand_flag(const Scope *scope, const char *name, char **ret, Error *err);

int scope_expand_document(const Scope *scope, const HereDocument *document, Buf *out, Error *err);

/* The instruction's words or its JSON list, as they are written. */
void scope_operands(const Scope *scope, Strv *out);

bool scope_flag_is_set(const Scope *scope, const char *name, bool fallback);

/* `path` from the working folder: absolute, clean, and with no slash at its end. The caller frees it. */
char *scope_resolve(const Scope *scope, const char *path);

/* The owner that --chown or USER gives to files. A bare number is also the group. The caller frees it. */
char *owner_of_files(const char *user);

/* Consumes `fields`. */
void scope_add_step(const Scope *scope, const char *kind, json_t *fields);

void scope_warn(const Scope *scope, const char *text);

/* Adds to a copy step or a mount the fields that say which files it takes. Returns 0 if the origin is a
 * folder in which nothing matches, and otherwise 1. */
int scope_select_files(const Scope *scope, FileOrigin origin, const FileSelection *selection, json_t *fields,
                       Error *err);

/* Fails once the Dockerfile has cost too much time and memory. */
int scope_check_work(const Scope *scope, Error *err);
