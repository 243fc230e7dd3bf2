/* A statement of SQL, as far as the gateway reads it. */
#pragma once

#include "protocol/audit_record.h"

enum {
    /* The most of one message that is held back, to be read as a whole. */
    STATEMENT_MAX_HELD = 2 * AUDIT_MAX_STATEMENT
};

/* It points into the client's bytes. */
typedef struct {
    Str text;
    bool is_present, is_cut;
} Statement;
