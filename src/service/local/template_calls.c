/* A control server's calls about templates, builds and new volumes. What such a call makes is committed to
 * the database through its ticket, while this node still has it. */
#include "member/caches.h"
#include "member/shared_files.h"
#include "node/volumes.h"
#include "sandbox/save_keys.h"
#include "service/local/control_calls.h"
#include "service/local/lookup.h"
#include "service/templates.h"

static const char *text_of(const ControlCall *call, const char *key) {
    return json_text(call->arguments, key);
}

static int commit_template(ControlCall *call, Error *err) {
    _peer_message_ PeerMessage template = {};
    TRY(caches_read_template(call->caller.tenant, text_of(call, "name"), &template, err));
    return ticket_call(&call->ticket, "commit", &template, NULL, err);
}

static int save_template(ControlCall *call, Error *err) {
    TRY(service_save_template(&call->caller, call->id,
                              json_string_value(json_object_get(call->arguments, "checkpoint")),
                              json_flag(call->arguments, "with_memory"), text_of(call, "name"), err));
    return commit_template(call, err);
}

static int warm_template(ControlCall *call, Error *err) {
    json_t *result;
    TRY(service_warm_template(&call->caller, text_of(call, "name"), json_object_get(call->arguments, "sizes"),
                              &result, err));
    return call_answer(call, "result", result);
}

static int has_upload(ControlCall *call, Error *err) {
    return call_answer(call, "result",
                       json_boolean(TRY(service_has_upload(&call->caller, text_of(call, "key"), err))));
}

static void close_upload(void *upload) {
    cache_upload_close(upload);
}

static int begin_upload(ControlCall *call, Error *err) {
    CacheUpload *upload;
    TRY(service_begin_upload(&call->caller, text_of(call, "key"), &upload, err));
    call_keep(call, upload, close_upload);
    return 0;
}

static int write_upload(ControlCall *call, Error *err) {
    void *upload;
    TRY(call_find_kept(call, close_upload, &upload, err));
    TRY(cache_upload_write(upload, buf_str(&call->request->bytes), err));
    return json_flag(call->arguments, "is_last") ? cache_upload_commit(upload, err) : 0;
}

static int prune_build_cache(ControlCall *call, Error *err) {
    return service_prune_build_cache(&call->caller, err);
}

static int begin_build(ControlCall *call, TemplateBuild **ret, Error *err) {
    json_t *warnings = json_array();
    call_answer(call, "warnings", warnings);
    return service_begin_build(&call->caller, json_object_get(call->arguments, "policy"), warnings, ret, err);
}

static int check_build(ControlCall *call, Error *err) {
    _build_ TemplateBuild *build = NULL;
    return begin_build(call, &build, err);
}

static int report_event(void *ticket, json_t *event) {
    return ticket_call(ticket, "report", &(PeerMessage){json_pack("{so}", "event", event)}, NULL, NULL);
}

static int run_build(ControlCall *call, Error *err) {
    _build_ TemplateBuild *build = NULL;
    json_t *missing = json_array();
    call_answer(call, "missing", missing);
    TRY(begin_build(call, &build, err));
    bool is_built = TRY(build_run(build, text_of(call, "name"), json_object_get(call->arguments, "plan"),
                                  report_event, &call->ticket, missing, err));
    return is_built ? commit_template(call, err) : 0;
}

static void close_build(void *build) {
    build_close(build);
}

/* The build outlasts this call and its ticket. */
static int open_image(ControlCall *call, Error *err) {
    _build_ TemplateBuild *build = NULL;
    RegistryImage image;
    call->caller.ticket = NULL;
    TRY(begin_build(call, &build, err));
    TRY(build_open_image(build, text_of(call, "reference"), text_of(call, "credentials"), &image, err));
    call_answer(call, "layers", json_incref(image.layers));
    call_answer(call, "env", json_incref(image.env));
    call_keep(call, TAKE(build), close_build);
    return 0;
}

static int pull_layer(ControlCall *call, Error *err) {
    void *build;
    TRY(call_find_kept(call, close_build, &build, err));
    return build_pull_layer(build, json_u64(call->arguments, "index"), json_u64(call->arguments, "limit"),
                            err);
}

static int format_volume(ControlCall *call, Error *err) {
    const Config *config = caller_node(&call->caller)->config;
    _draft_ Folder snapshot = {}, draft = {};
    _save_ Save save = SAVE_CLOSED;
    _shared_files_ SharedFiles files = {};
    _peer_message_ PeerMessage formatted = {json_pack("{s[]}", "files")};
    Volume volume;
    TRY(volume_define(call->caller.tenant, text_of(call, "name"), json_u64(call->arguments, "size"), &volume,
                      err));
    TRY(str_is_word(str_from(text_of(call, "id")), "") && STR_COPY(volume.id, str_from(text_of(call, "id")))
            ? 0
            : -EINVAL);
    TRY(volume_format(config, &volume, &snapshot, &draft, &save, err));
    TRY(shared_files_open(&draft, &files, err));
    ARRAY_FOR_EACH(file, &files)
        TRY(shared_file_add(file, json_object_get(formatted.body, "files"), &formatted.bytes, err));
    TRY(ticket_call(&call->ticket, "commit", &formatted, NULL, err));
    volume_cache_put(&volume, &snapshot, snapshot_cache_limit(config));
    return 0;
}

const ControlMethod template_methods[] = {
    {"save_template", save_template, CALL_CHANGES_SANDBOX | CALL_USES_TEMPLATES},
    {"warm_template", warm_template, CALL_USES_TEMPLATES},
    {"has_upload", has_upload},
    {"begin_upload", begin_upload},
    {"write_upload", write_upload},
    {"prune_build_cache", prune_build_cache},
    {"check_build", check_build},
    {"build", run_build, CALL_USES_TEMPLATES},
    {"open_image", open_image},
    {"pull_layer", pull_layer},
    {"format_volume", format_volume},
    {},
};
