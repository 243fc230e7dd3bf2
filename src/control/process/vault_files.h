/* Keeps the vault's files in the fleet's database, where every replica's vault shares them. They are
 * encrypted as in a home. */
#pragma once

#include "postgres/postgres.h"

/* Sets `vault_files`. Borrows `database` for good. */
void vault_files_use_database(Postgres *database);
