/* A Dockerfile's syntax: splits it into instructions, and expands the words in them. compile.h gives them
 * their meaning. Nothing here does I/O. */
#pragma once

#include "base/json.h"

typedef struct {
    unsigned line;
    char keyword[16]; /* in upper case */
    Strv flags;       /* "name=value", without the dashes */
    char *rest;       /* the text after the keyword and the flags */
    json_t *list;     /* if the rest is a JSON array of strings */
} Instruction;

typedef struct {
    Instruction *instructions;
    size_t count;
    char escape;
} Dockerfile;

/* An error begins with "line N:". Free `file` even if this fails. */
int dockerfile_parse(Str text, Dockerfile *file, Error *err);
void dockerfile_free(Dockerfile *file);

/* Splits at blanks outside quotes, and leaves each word as it is. */
void words_split(Str text, char escape, Strv *out);

/* Removes quotes and escapes, and substitutes from `variables`, a JSON object. Returns how many bytes of
 * values it looked up, so that the caller can limit the work. */
int word_expand(Str word, char escape, const json_t *variables, Buf *out, Error *err);
