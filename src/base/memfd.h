/* Files in memory (memfds), for handing data to another process. The caller closes the descriptors. */
#pragma once

#include "base/str.h"

/* Returns a descriptor whose contents nobody can change. */
int memfd_create_readonly(const char *name, Str bytes);

/* Returns a descriptor that keeps the first `size` bytes written to it, and refuses the rest. */
int memfd_create_bounded(const char *name, size_t size);

/* Maps a whole file, read-only, until mapping_free(). */
int memfd_map(int fd, Str *ret);
void mapping_free(Str *mapping);
