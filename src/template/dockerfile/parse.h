/* A Dockerfile's syntax: its instructions, and the words in them. What they mean is in recipe.h. */
#pragma once

#include "base/json.h"

typedef struct {
    unsigned line;
    char keyword[16]; /* in upper case */
    Strv flags;       /* "name=value", without the dashes */
    char *rest;
    json_t *list; /* if the rest is a JSON array of strings */
} Instruction;

typedef struct {
    Instruction *instructions;
    size_t count;
    char escape;
} Dockerfile;

/* An error begins with its line. */
int dockerfile_parse(Str text, Dockerfile *file, Error *err);
void dockerfile_free(Dockerfile *file);

/* Splits at blanks outside quotes, and leaves each word as it is. */
void words_split(Str text, char escape, Strv *out);

/* Takes away quotes and escapes, and puts in `variables`, a JSON object. Returns how many bytes of them it
 * read. */
int word_expand(Str word, char escape, const json_t *variables, Buf *out, Error *err);
