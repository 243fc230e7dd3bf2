/* A tenant's own templates. A sandbox holds links to all that it needs of one, so nothing here can harm it.
 */
#pragma once

#include "node/node.h"

/* Whether the tenant may have a template of that name. */
int catalogue_check(const char *tenant, const char *name, TemplateName *ret, Error *err);

/* Adds `settings` to a draft that has all the rest, and puts it in the place of any other of that name. */
int catalogue_publish(const char *tenant, const TemplateName *name, const json_t *settings,
                      const Folder *draft, Error *err);

/* From `checkpoint`, or with none from the present. Without memory, its sandboxes boot from its files. */
int catalogue_save(Sandbox *sandbox, const char *checkpoint, bool with_memory, const char *name, Error *err);

/* Gives `source` a further name. */
int catalogue_tag(const char *tenant, const char *source, const char *name, Error *err);

int catalogue_remove(const char *tenant, const char *name, Error *err);

/* As the API shows it. */
json_t *template_describe(const Template *template);
