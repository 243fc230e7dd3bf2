/* A tenant's own templates, each saved from a sandbox. */
#pragma once

#include "sandbox/fleet.h"

/* From `checkpoint`, or with none from the present. Replaces any of that name. */
int template_save(Sandbox *sandbox, const char *checkpoint, const char *name, Error *err);

/* Harms no sandbox that was made from it. */
int template_remove(const char *tenant, const char *name, Error *err);

/* As the API shows it. */
json_t *template_describe(const Template *template);
