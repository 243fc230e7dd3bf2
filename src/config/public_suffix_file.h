/* The home's public suffix list, as policy/public_suffix.h reads it.
 *
 * After an upgrade the roles start before `setup` has fetched the first list, and a gateway can open no file
 * later. So a role makes the file, empty, and keeps it open, and `setup` writes the first list into that very
 * file. Later lists replace it by a rename. */
#pragma once

#include "base/macro.h"

#define SUFFIX_FILE_MAX (8 * MIB)

/* For a role, which is in the home, before it is confined. */
void suffix_file_open(void);

/* For the server and the vault, before they check a new wildcard: takes up a list that `setup` has replaced.
 */
void suffix_file_refresh(void);

/* For the CLI, on a host that may have no home. The server has the last word on wildcards. */
void suffix_file_open_if_present(void);
