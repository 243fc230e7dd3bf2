/* A tenant's own templates: publishing, tagging and removing them. A sandbox holds hard links to all that it
 * needs of its template, so nothing here can harm one. Every function that changes a template yields. */
#pragma once

#include "node/node.h"

/* Parses `name`, and fails unless the tenant may have a template of that name. */
int catalogue_check(const char *tenant, const char *name, TemplateName *ret, Error *err);

/* Adds `settings` to a draft that has the template's other files, and commits it. It replaces any template of
 * that name. The caller has called image_store() on the draft. */
int catalogue_publish(const char *tenant, const TemplateName *name, const json_t *settings,
                      const Folder *draft, Error *err);

/* Makes a template of a sandbox's `checkpoint`, or with NULL of its present state. Without memory, the
 * template's sandboxes boot from its disk. */
int catalogue_save(Sandbox *sandbox, const char *checkpoint, bool with_memory, const char *name, Error *err);

/* Gives the template `source` another name as well. */
int catalogue_tag(const Config *config, const char *tenant, const char *source, const char *name, Error *err);

/* For a template that was made before there was a store. Does nothing for any other, or for a damaged one. */
int catalogue_move_to_store(const Config *config, const char *tenant, const char *name, Error *err);

int catalogue_remove(const char *tenant, const char *name, Error *err);

/* A new object, as the API shows it. */
json_t *template_describe(const Template *template);

enum {
    MAX_TEMPLATES = 256
};

/* The two halves of catalogue_check(): a name that is no stock template's, and the refusal past that limit.
 */
int catalogue_parse_name(const char *text, TemplateName *ret, Error *err);
int catalogue_is_full(Error *err);
