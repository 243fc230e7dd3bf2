/* Suggests the narrowest policy that would allow everything that a sandbox's audit log shows it trying. No
 * I/O. */
#pragma once

#include "base/json.h"

/* Zero is a valid initial state. */
typedef struct {
    json_t *endpoints; /* by HOST:PORT */
    json_t *secrets;
} Suggestion;

/* Takes one audit record into account. The caller keeps it. */
void suggestion_add(Suggestion *suggestion, const json_t *record);

/* Appends the policy as YAML, with a comment on each rule that covers something that was refused. */
void suggestion_write(const Suggestion *suggestion, Buf *out);

void suggestion_free(Suggestion *suggestion);
