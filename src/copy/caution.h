/* Tells from a file's name whether a change to it deserves a closer look. */
#pragma once

typedef enum {
    CAUTION_NONE,
    CAUTION_AUTORUN, /* a tool runs or obeys it unasked */
    CAUTION_CI,      /* it runs after a push, with the project's secrets */
    CAUTION_SCRIPTS, /* it runs when packages are installed or built */
} Caution;

/* `path` is relative to the top of a checkout. */
Caution caution_of(const char *path);

/* As the API has it. NULL for CAUTION_NONE. */
const char *caution_name(Caution caution);
