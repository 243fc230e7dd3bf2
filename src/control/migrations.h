/* The versions of the fleet's schema. Each is a file in schema/, which turns the version before it into its
 * own.
 *
 * A version must also serve the control servers of the release before it, since those run on during an
 * upgrade. One that cannot sets "oldest_reader", and those servers then refuse to start. */
#pragma once

#include "postgres/postgres.h"

/* Applies those that the database lacks, in one transaction. Any number of replicas may call it at once.
 * Yields. */
int migrations_apply(Postgres *database, Error *err);
