/* Hands the sandboxes over, so that the home and the fleet never both have them.
 *
 * The home is sealed (base/home.h) before the commit, with the id of the import. The database has a file of
 * that name beforehand, which the transaction marks. So another run can tell whether that was committed, and
 * whether it was to this database at all. Every call yields. */
#pragma once

#include "postgres/postgres.h"

#define IMPORTS_FOLDER "imports"

/* The first is for before the transaction, and the second is its last step. */
int seal_prepare(PgSession *session, const char *id, Error *err);
int seal_close(PgSession *session, const char *id, Error *err);

/* For a sealed home. Returns 1 if it is in this fleet, and opens it again if its import was not committed. */
int seal_resolve(PgSession *session, Error *err);
