/* Downloads Debian's packages and unpacks them into a folder, with mmdebstrap. The kernel, the stock
 * templates and the public suffix list all come this way. These calls block, and log their progress. */
#pragma once

#include "base/error.h"
#include "setup/scratch.h"

#define DEBIAN_SUITE "trixie"
#define DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"
#define DEBIAN_TREE SETUP_SCRATCH "/tree"

/* Fills DEBIAN_TREE from that release. `options` are mmdebstrap's. It uses the host's own mirrors of Debian
 * if there are any, and otherwise mmdebstrap's. They become the tree's sources. */
int debian_unpack(const char *suite, const char *const *options, Error *err);

/* The same from Debian's latest release, for data that is too old in DEBIAN_SUITE. */
int debian_unpack_stable(const char *const *options, Error *err);
