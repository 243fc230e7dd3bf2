/* Turns the records of protocol/home_export.h into the rows of a fleet. Both calls yield. */
#pragma once

#include "postgres/postgres.h"

/* A fleet that has started has keys and a CA of its own, which the home's saves and guests do not know. */
int rows_check_empty(PgSession *session, Error *err);

/* For a session in a transaction. `vault` is from vault.h. The sandboxes are suspended, and on no node. */
int rows_add(PgSession *session, Str records, const json_t *vault, Error *err);
