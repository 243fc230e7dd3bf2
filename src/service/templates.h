/* A tenant's templates, and building them. See service.h for the rules that all calls follow. A template's
 * `name` is NAME or NAME:TAG. */
#pragma once

#include "image/template.h"
#include "service/caller.h"

typedef struct {
    TemplateName label;
    VmSize size;                  /* of its sandboxes, unless they ask for another */
    bool is_saved;                /* it was made from a sandbox */
    char origin[SANDBOX_ID_SIZE]; /* that sandbox */
    json_t *description;          /* what docs/openapi.yaml calls a Template */
    json_t *settings;             /* with its variables; NULL unless the caller may manage templates */
} TemplateInfo;

void template_info_free(TemplateInfo *info);
#define _template_info_ _cleanup_(template_info_free)

int service_get_template(const Caller *caller, const char *name, TemplateInfo *ret, Error *err);

/* The names of those that the caller can use. One that service_get_template() refuses is damaged. */
int service_list_templates(const Caller *caller, Strv *names, Error *err);

/* Whether the caller's tenant could have a template of that name. */
int service_check_template_name(const Caller *caller, const char *name, TemplateName *ret, Error *err);

/* The default size, changed by the "cpus", "memory" and "disk" of `sizes`, which may be NULL. */
int service_check_size(const json_t *sizes, VmSize *ret, Error *err);

/* From `checkpoint`, or with none from the present. Without memory, its sandboxes boot from its files. */
int service_save_template(const Caller *caller, const char *id, const char *checkpoint, bool with_memory,
                          const char *name, Error *err);

/* Gives `source` a further name. */
int service_tag_template(const Caller *caller, const char *source, const char *name, Error *err);
int service_remove_template(const Caller *caller, const char *name, Error *err);

/* Makes sure that the template has a snapshot for `sizes`. Gives {"snapshot", "built"}. */
int service_warm_template(const Caller *caller, const char *name, const json_t *sizes, json_t **ret,
                          Error *err);

/* The build cache holds the tar streams that a plan refers to by key. */

/* Returns 1 if it has that one, and 0 if not. */
int service_has_upload(const Caller *caller, const char *key, Error *err);

typedef struct CacheUpload CacheUpload;

/* The bytes are stored unread, and count against the tenant's disk quota. */
int service_begin_upload(const Caller *caller, const char *key, CacheUpload **ret, Error *err);
int cache_upload_write(CacheUpload *upload, Str bytes, Error *err);
int cache_upload_commit(CacheUpload *upload, Error *err);

/* Discards it unless it was committed. Yields. */
void cache_upload_close(CacheUpload *upload);
DEFINE_CLEANUP(CacheUpload *, cache_upload_close)
#define _cache_upload_ _cleanup_(cache_upload_closep)

int service_prune_build_cache(const Caller *caller, Error *err);

typedef struct TemplateBuild TemplateBuild;

/* `policy` says what the build's steps and its pulls may reach. Advice on it is added to `warnings`. */
int service_begin_build(const Caller *caller, json_t *policy, json_t *warnings, TemplateBuild **ret,
                        Error *err);
void build_close(TemplateBuild *build);
DEFINE_CLEANUP(TemplateBuild *, build_close)
#define _build_ _cleanup_(build_closep)

/* Consumes `event`, and may yield. An error ends the build. */
typedef int (*BuildListener)(void *context, json_t *event);

/* Returns 1 once the template is in place. If the build cache lacks uploads, this adds their keys to
 * `missing`, does nothing else, and returns 0. */
int build_run(TemplateBuild *build, const char *name, json_t *plan, BuildListener listener, void *context,
              json_t *missing, Error *err);

/* Borrowed until build_close_image(). */
typedef struct {
    json_t *layers; /* their keys in the build cache */
    json_t *env;    /* a list of NAME=VALUE */
} RegistryImage;

/* For a client that cannot pull an image itself. `credentials` is USER:PASSWORD, or empty. */
int build_open_image(TemplateBuild *build, const char *reference, const char *credentials, RegistryImage *ret,
                     Error *err);

/* Into the build cache. The layer may hold up to `limit` bytes. */
int build_pull_layer(TemplateBuild *build, size_t index, uint64_t limit, Error *err);
void build_close_image(TemplateBuild *build);
