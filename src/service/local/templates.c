#include "service/templates.h"

#include "base/alloc.h"
#include "node/admission.h"
#include "sandbox/images.h"
#include "sandbox/template_snapshot.h"
#include "service/local/lookup.h"
#include "service/oversight/admin_log.h"
#include "store/build_cache.h"
#include "store/collector.h"
#include "template/build/build.h"
#include "template/build/pull.h"
#include "template/catalogue.h"

int service_get_template(const Caller *caller, const char *name, TemplateInfo *ret, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    TRY(template_open(caller->tenant, name, &template, err));
    *ret = template_info_of(caller, &template);
    return 0;
}

int service_list_templates(const Caller *caller, Strv *names, Error *err) {
    TRY(caller_require(caller, MAY_READ, NULL, err));
    template_list_names(caller->tenant, names);
    return 0;
}

int service_check_template_name(const Caller *caller, const char *name, TemplateName *ret, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return catalogue_check(caller->tenant, name, ret, err);
}

int backend_save_template(const Caller *caller, const char *id, const char *checkpoint, bool with_memory,
                          const char *name, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_MANAGE, id, &sandbox, err));
    return catalogue_save(sandbox, checkpoint, with_memory, name, err);
}

int backend_tag_template(const Caller *caller, const char *source, const char *name, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return catalogue_tag(caller_node(caller)->config, caller->tenant, source, name, err);
}

int backend_remove_template(const Caller *caller, const char *name, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return catalogue_remove(caller->tenant, name, err);
}

int service_warm_template(const Caller *caller, const char *name, const json_t *sizes, json_t **ret,
                          Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _files_ Files files = FILES_CLOSED, snapshot = FILES_CLOSED;
    SnapshotKey key;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    TRY(template_open(caller->tenant, name, &template, err));
    Folder folder = folder_at("%s", template.folder);
    SnapshotSpec wanted = {caller_node(caller)->driver, caller->tenant, &template, &files,
                           template_size(&template)};
    TRY(size_from_request(sizes, &wanted.size, err));
    TRY(files_open(&folder, &files, err));
    TRY(image_fetch_for(&template, NULL, err));
    int built = TRY(template_snapshot_get(&wanted, &key, &snapshot, err));
    collector_request(); /* the image is no longer in use */
    *ret = json_pack("{ss, sb}", "snapshot", key.text, "built", built);
    return 0;
}

static int find_cache_entry(const Caller *caller, const char *key, Folder *ret, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(cache_key_check(key, err));
    *ret = cache_entry(caller->tenant, key);
    return 0;
}

int service_has_upload(const Caller *caller, const char *key, Error *err) {
    Folder entry;
    TRY(find_cache_entry(caller, key, &entry, err));
    return cache_has(&entry);
}

struct CacheUpload {
    Upload upload;
    Folder entry;
};

int service_begin_upload(const Caller *caller, const char *key, CacheUpload **ret, Error *err) {
    _cache_upload_ CacheUpload *upload = NEW(CacheUpload);
    upload->upload = UPLOAD_CLOSED;
    TRY(find_cache_entry(caller, key, &upload->entry, err));
    if (cache_key_is_reserved(key))
        return fail(err, -EINVAL, "keys of that form are for what a build makes; begin it with \"files-\"");
    TRY(admission_to_store(caller_node(caller), caller->tenant, err));
    upload->upload.room = admission_disk_left(caller_node(caller), caller->tenant);
    TRY(upload_begin(&upload->upload, err));
    *ret = TAKE(upload);
    return 0;
}

int cache_upload_write(CacheUpload *upload, Str bytes, Error *err) {
    return upload_add(&upload->upload, bytes, err);
}

int cache_upload_commit(CacheUpload *upload, Error *err) {
    return upload_commit(&upload->upload, &upload->entry, err);
}

void cache_upload_close(CacheUpload *upload) {
    if (upload)
        upload_close(&upload->upload);
    free(upload);
}

int service_prune_build_cache(const Caller *caller, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    return build_cache_prune(caller->tenant, err);
}

struct TemplateBuild {
    Caller caller;
    EffectivePolicy *policy;
    Pull pull;
};

int service_begin_build(const Caller *caller, json_t *policy, json_t *warnings, TemplateBuild **ret,
                        Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    _build_ TemplateBuild *build = NEW(TemplateBuild);
    *build = (TemplateBuild){caller_copy(caller), .pull = PULL_CLOSED};
    const PolicyRequest request = {
        .tenant = caller->tenant, .document = policy, .warnings = warnings, .secrets = caller->secrets};
    TRY(effective_policy_resolve(caller_node(caller)->config, &request, &build->policy, err));
    *ret = TAKE(build);
    return 0;
}

void build_close(TemplateBuild *build) {
    if (!build)
        return;
    pull_close(&build->pull);
    effective_policy_unref(build->policy);
    caller_free(&build->caller);
    free(build);
}

int build_run(TemplateBuild *build, const char *name, json_t *plan, BuildListener listener, void *context,
              json_t *missing, Error *err) {
    const Caller *caller = &build->caller;
    json_auto_t *policy = effective_policy_to_json(build->policy);
    const BuildRequest request = {caller_node(caller), caller->tenant,        name,          plan, policy,
                                  {listener, context}, caller_key_id(caller), caller->ticket};
    if (!TRY(template_build(&request, missing, err)))
        return 0;
    return admin_log_record(caller, "template.build", admin_log_subject("template", name), err) ?: 1;
}

int build_open_image(TemplateBuild *build, const char *reference, const char *credentials, RegistryImage *ret,
                     Error *err) {
    json_auto_t *policy = effective_policy_to_json(build->policy);
    TRY(pull_open(&build->pull, caller_node(&build->caller), policy, reference, credentials, err));
    *ret = (RegistryImage){build->pull.uploads, build->pull.env};
    return 0;
}

int build_pull_layer(TemplateBuild *build, size_t index, uint64_t limit, Error *err) {
    TRY(admission_to_store(caller_node(&build->caller), build->caller.tenant, err));
    return pull_layer(&build->pull, index, build->caller.tenant, limit, err);
}

void build_close_image(TemplateBuild *build) {
    pull_close(&build->pull);
}
