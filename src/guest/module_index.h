/* Finds kernel modules in the index files that depmod writes; see modules.dep(5). No I/O. */
#pragma once

#include "base/strv.h"

/* The texts of modules.dep and modules.alias. */
typedef struct {
    Str dependencies, aliases;
} ModuleIndex;

/* Adds the files to load for a module's name or alias. Each comes after those that it needs, and none comes
 * twice. An alias may stand for several modules, or for none. */
void module_index_find(const ModuleIndex *index, const char *wanted, Strv *files);
