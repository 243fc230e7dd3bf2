/* The narrowest policy that would allow what an audit log shows a sandbox to have tried. */
#pragma once

#include "base/json.h"

typedef struct {
    json_t *places; /* by HOST:PORT */
    json_t *secrets;
} Suggestion;

void suggestion_add(Suggestion *suggestion, const json_t *record);

/* As YAML, with a comment on each rule that covers something that was refused. */
void suggestion_write(const Suggestion *suggestion, Buf *out);

void suggestion_free(Suggestion *suggestion);
