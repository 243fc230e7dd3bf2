/* A template on disk: a folder with a read-only ext4 `image` and its settings in `template.json`.
 *
 * Stock templates, which setup builds, are shared by all tenants ("common"). They hold nothing of the home
 * that they are in, so they can be copied to another. A tenant's own are in folders named NAME:TAG. One that
 * was made from a sandbox also has a save. With a store, the image may be only there; see
 * sandbox/images.h. A node of a fleet keeps the fleet's stock templates as if INSTALLATION_KEY were a tenant,
 * and uses those in place of its own.
 *
 * These calls read small files of the home that is the working folder, and never yield. */
#pragma once

#include "base/home.h"
#include "base/json.h"

#define TEMPLATE_IMAGE "image"
#define DEFAULT_TAG "latest"

enum {
    TEMPLATE_VERSION = 1
};

typedef struct {
    char name[64], tag[64];
} TemplateName;

/* NAME or NAME:TAG. */
int template_name_parse(const char *text, TemplateName *ret, Error *err);

/* An open template. It owns its descriptors and `settings`, which outlast the removal of its folder.
 *
 * The settings always have "version", "digest", "created", "user" and "env". They may have "workdir",
 * "start", "ready", "ready_timeout", "cpus", "memory" and "disk". A stock template has "recipe", the digest
 * of what it was built from. One with a save has "origin", the sandbox that it was made from, and "platform",
 * which says what hosts can restore its memory, and is empty if it is to be booted instead. */
typedef struct {
    TemplateName label;
    char folder[256];
    bool is_common;
    int image, image_save; /* either may be -1 */
    json_t *settings;
} Template;

/* `reference` is a name, or NAME@DIGEST. With no `tenant`, only the common ones are found. */
int template_open(const char *tenant, const char *reference, Template *ret, Error *err);
void template_close(Template *template);

#define TEMPLATE_CLOSED ((Template){.image = -1, .image_save = -1})
#define _template_ _cleanup_(template_close)

/* The error for a name that is not among `names`. */
int no_such_template(const char *name, const Strv *names, Error *err);
int no_such_digest(const char *reference, Error *err);

/* The length of its image, wherever that is. */
uint64_t template_image_size(const Template *template);

/* Adds the names of the common templates, and of the tenant's own as NAME:TAG. */
void template_list_names(const char *tenant, Strv *names);

/* Sets "digest", which covers the other settings and `content` (a digest of the image or save), and
 * "created". */
void template_set_digest(json_t *settings, const char *content);

static inline bool template_is_saved(const Template *template) {
    return json_object_get(template->settings, "platform");
}

static inline const char *template_digest(const Template *template) {
    return json_text(template->settings, "digest");
}
