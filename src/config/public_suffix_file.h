/* Gives policy/public_suffix.h the public suffix list that `setup` keeps in Airlock's home.
 *
 * After an upgrade, the host processes start before `setup` has fetched the first list, and a gateway
 * cannot open a file later. So each process creates the file if it is missing, and keeps it open, and
 * `setup` writes the first list into that same file. Later lists replace it by a rename. */
#pragma once

#include "base/macro.h"

#define SUFFIX_FILE_MAX (8 * MIB)

/* For a host process, which runs in Airlock's home. Call it before the process is confined. */
void suffix_file_open(void);

/* Reopens the file if `setup` has replaced it. The server and the vault call this before they check a new
 * wildcard. */
void suffix_file_refresh(void);

/* For the CLI, on a machine that may have no Airlock home. The server checks wildcards again. */
void suffix_file_open_if_present(void);
