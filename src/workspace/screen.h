/* Decides which of a task's changes may reach the user's checkout, and keeps the report of what became of
 * each.
 *
 * A change is refused if its path could lead out of the checkout or into a git directory, under any spelling.
 * It needs the user's consent if a tool could run the file unasked, or if the user would not see it come. A
 * file is judged by the checkout as it was before the first write, so judge them all before writing any. */
#pragma once

#include "copy/autorun.h"
#include "copy/diff.h"
#include "copy/in_filter.h"

typedef enum {
    OUTCOME_APPLIED,
    OUTCOME_MERGED,    /* with the user's own changes */
    OUTCOME_UNCHANGED, /* the checkout has it already */
    OUTCOME_CONFLICT,
    OUTCOME_HELD, /* for want of consent */
    OUTCOME_REFUSED,
} Outcome;

typedef struct Consent {
    bool covers_all;
    Strv paths; /* of files and folders, from the top */

    /* Returns 1 for yes. It may be NULL, and may change the other members. */
    int (*ask)(struct Consent *consent, const char *path, const char *reason, Error *err);
} Consent;

/* Set the first three, and zero the rest. */
typedef struct {
    const char *top; /* absolute, and through no link */
    Consent *consent;
    bool is_for_branch;

    Autorun autorun;
    CopyInFilter ignore_rules;
    json_t *entered; /* the set of folders whose rules have been read */
    json_t *ignored; /* the set of folded paths that those rules cover */
    json_t *answers; /* to `ask`, by path */
    json_t *report;  /* {"path", "outcome", "reason", "caution"}, by path */
} Screen;

/* Why no checkout may have a file at `path`, or NULL. This looks at the text alone. */
const char *path_refusal(const char *path);

/* Whether a link at `path` stays in the checkout, and leads into nothing hidden, such as .git. */
bool link_is_harmless(const char *path, Str target);

/* Both say whether the change may go on, and report it if not. `change` is no rename, and has its contents.
 * The first has to pass before the path is used at all. The second yields. */
bool screen_is_safe(Screen *screen, const FileDiff *change);
int screen_has_consent(Screen *screen, const FileDiff *change, Error *err);

/* Replaces any earlier outcome of that path. `reason` may be NULL. */
void screen_report(Screen *screen, const char *path, Outcome outcome, const char *reason);

/* A new array of the report's entries. */
json_t *screen_list_report(const Screen *screen);

void screen_free(Screen *screen);
