/* Installing Firecracker and its jailer into the home. */
#pragma once

#include "base/error.h"

#define FIRECRACKER_VERSION "v1.15.1"

/* With no `url`, the pinned release. With no `sha256`, that release's. Returns 1 if it changed anything. */
int firecracker_download(const char *url, const char *sha256, Error *err);

/* From a folder that holds `firecracker` and `jailer`. Returns 1 if it changed anything. */
int firecracker_copy(const char *folder, Error *err);
