/* A template on disk: a folder with a read-only ext4 `image` and a `template.json`. Those that `setup` built
 * are common to all tenants, and hold nothing of the home that they are in. A tenant's folders are named
 * NAME:TAG. One that was made from a sandbox has a save too, with its bases. */
#pragma once

#include "base/json.h"

#define TEMPLATE_IMAGE "image"
#define TEMPLATE_SETTINGS "template.json"
#define DEFAULT_TAG "latest"

enum {
    TEMPLATE_VERSION = 1
};

typedef struct {
    char name[64], tag[64];
} TemplateName;

/* NAME or NAME:TAG. */
int template_name_parse(const char *text, TemplateName *ret, Error *err);

/* Its settings are {"version", "digest", "created", "user", "env"}, and perhaps "workdir", "start", "ready",
 * "ready_timeout", "cpus", "memory" and "disk". One with a save has the sandbox that was its "origin", and
 * its "platform", which is empty if its memory is not to be used. A stock one has the digest of its "recipe".
 */
typedef struct {
    TemplateName label;
    char folder[256];
    bool is_common;
    int image;
    json_t *settings;
} Template;

/* `reference` is a name, or NAME@DIGEST. With no `tenant`, only the common ones are found. */
int template_open(const char *tenant, const char *reference, Template *ret, Error *err);
void template_close(Template *template);

#define TEMPLATE_CLOSED ((Template){.image = -1})
#define _template_ _cleanup_(template_close)

/* Adds the names of those that a tenant can use. */
void template_list_names(const char *tenant, Strv *names);

/* Completes new settings with their "digest", which covers them and `content`, and with "created". */
void template_set_digest(json_t *settings, const char *content);

static inline bool template_is_saved(const Template *template) {
    return json_object_get(template->settings, "platform");
}

static inline const char *template_digest(const Template *template) {
    return json_text(template->settings, "digest");
}
