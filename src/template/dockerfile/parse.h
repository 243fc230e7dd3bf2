/* A Dockerfile's syntax: parser directives, instructions, their flags and their here-documents. compile.h
 * gives them their meaning. Nothing here does I/O. */
#pragma once

#include "template/dockerfile/words.h"

typedef struct {
    char *marker;     /* the word that opens it, like <<-"EOF" */
    char *name;       /* like EOF */
    char *body;       /* as it is written */
    bool strips_tabs; /* it was opened with <<- */
    bool is_quoted;   /* so its variables are not expanded */
} HereDocument;

typedef struct {
    unsigned line;
    char keyword[16]; /* in upper case */
    Strv flags;       /* "name" or "name=value", without the dashes, quotes and escapes */
    char *rest;       /* the text after the keyword and the flags */
    json_t *list;     /* if the rest is a JSON array of strings */
    HereDocument *documents;
    size_t n_documents;

    /* For ONBUILD, the text of the instruction that follows that word. The fields above describe that one. */
    char *trigger;
} Instruction;

typedef struct {
    Instruction *instructions;
    size_t count;
    char escape;
    char *syntax; /* the value of that directive, or NULL */
} Dockerfile;

/* `text` is as base/text.h gives it. An error begins with "line N:". Free `file` even if this fails. */
int dockerfile_parse(Str text, Dockerfile *file, Error *err);
void dockerfile_free(Dockerfile *file);

/* The value of the next flag of that name from `*index` on, or NULL. One with no value is "true". */
const char *instruction_next_flag(const Instruction *instruction, const char *name, size_t *index);

static inline const char *instruction_flag(const Instruction *instruction, const char *name) {
    return instruction_next_flag(instruction, name, &(size_t){0});
}

/* Appends its body, without the tabs that <<- strips. */
void here_document_text(const HereDocument *document, Buf *out);
