/* A template on disk: a folder with a read-only ext4 `image` and a `template.json`. Those that `setup` built
 * are common to all tenants, and hold nothing of the home that they are in. One that a tenant made from a
 * sandbox has a save too, with its bases. */
#pragma once

#include "base/json.h"

#define TEMPLATE_IMAGE "image"
#define TEMPLATE_SETTINGS "template.json"

enum {
    TEMPLATE_VERSION = 1
};

typedef struct {
    char name[64], folder[192];
    bool is_common;
    int image;
    json_t *settings; /* {"version", "user", "env"}; a tenant's has "id", "created" and its "size" too */
} Template;

int template_name_check(const char *name, Error *err);

/* With no `tenant`, among the common ones only. */
int template_open(const char *tenant, const char *name, Template *ret, Error *err);
void template_close(Template *template);

/* Adds the names of those that a tenant can use. */
void templates_list(const char *tenant, Strv *names);

#define TEMPLATE_CLOSED ((Template){.image = -1})
#define _template_ _cleanup_(template_close)
