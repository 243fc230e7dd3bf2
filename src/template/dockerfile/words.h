/* The words of a Dockerfile's instruction: quotes, escapes and variables, which follow a shell's rules in
 * part. `escape` is the file's escape character. Nothing here does I/O. */
#pragma once

#include "base/json.h"

/* As in a shell, each of these is a whole name after "$". None is ever set. */
#define SPECIAL_PARAMETERS "@*#?-$!"

/* Takes the next word off `*text`, as it is written. It ends at a blank outside quotes, except that blanks
 * may follow the "<<" of a here-document. */
bool word_next(Str *text, char escape, Str *ret);
void words_split(Str text, char escape, Strv *out);

/* Removes quotes and escapes, and nothing else. */
void word_unquote(Str word, char escape, Buf *out);

/* Removes quotes and escapes, and substitutes from `variables`, a JSON object. Returns the work that this
 * took, in bytes of values read, so that the caller can limit it. */
int word_expand(Str word, char escape, const json_t *variables, Buf *out, Error *err);

/* The same for a here-document, in which quotes are ordinary characters and the escape is a backslash. */
int document_expand(Str text, const json_t *variables, Buf *out, Error *err);
