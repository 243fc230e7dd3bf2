/* What the rest of Airlock needs to know about the state/ folder as a whole, without knowing its layout. None
 * of these calls yields. */
#pragma once

#include "store/folder.h"

/* The paths, from the home, that hold only caches and unfinished work. A backup leaves them out. The list
 * ends with NULL. */
extern const char *const store_disposable_paths[];

/* Holds one folder for each of the tenant's templates, named NAME:TAG. */
Folder tenant_templates_folder(const char *tenant);
Folder tenant_template_folder(const char *tenant, const char *name, const char *tag);
