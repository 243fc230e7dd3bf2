/* Unpacking Debian with mmdebstrap. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

#define DEBIAN_SUITE "bookworm"

/* Scratch space of `setup`. It is emptied before each step, so an interrupted one leaves nothing that
 * matters. */
#define SETUP_SCRATCH "setup.tmp"
#define DEBIAN_TREE SETUP_SCRATCH "/tree"

/* Fills DEBIAN_TREE, from the host's own sources if it has any for our suite. Shows its progress. */
int debian_unpack(const char *const *options, Error *err);

/* As that, from Debian's latest release, for data that our suite has only in an old version. */
int debian_unpack_stable(const char *const *options, Error *err);
