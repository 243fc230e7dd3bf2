/* `airlock control --import`: moves a single machine's home into a fleet that has nothing yet.
 *
 *     export.h    has the home's own server make its saves fit for a store, and describe all that it has
 *     vault.h     encrypts the vault's files again, under the fleet's master key
 *     objects.h   copies the objects to the fleet's store, through movers.h
 *     rows.h      adds the rest to the database, in one transaction
 *     seal.h      closes the home for good, just before that is committed
 *
 * It holds the home's lock throughout, and the lock that a control server's vault needs in order to start. It
 * deletes nothing that the home has, and writes nothing in the control server's home. The working folder is
 * the home that is being imported. */
#pragma once

#include "base/error.h"

int control_import(const char *home, Error *err);
