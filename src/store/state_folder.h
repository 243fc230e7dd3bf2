/* What the rest of Airlock needs to know about the state/ folder as a whole, without knowing its layout. None
 * of these calls yields. */
#pragma once

#include "base/strv.h"
#include "store/folder.h"

/* The paths, from the home, that hold only caches and unfinished work. A backup leaves them out. The list
 * ends with NULL. */
extern const char *const store_disposable_paths[];

/* These four are for a home whose server is not running. They block. */

/* Whether some sandbox has neither a save nor a disk outside the work filesystem. */
bool store_may_have_unsaved_disks(void);

/* Whether any object has been put in a store. */
bool store_is_in_use(void);

/* Whether it has a sandbox, a tenant's template, a volume or a secret. */
bool store_has_users_data(void);

/* For a home with none of those: drops its objects, and the caches that refer to them. */
int store_forget_objects(void);

void list_tenants_with_templates(Strv *tenants);

/* Holds one folder for each of the tenant's templates, named NAME:TAG. */
Folder tenant_templates_folder(const char *tenant);
Folder tenant_template_folder(const char *tenant, const char *name, const char *tag);
