/* The calls of service/templates.h about builds. A tenant's builds all run on one node, which has its build
 * cache. */
#include "control/admission.h"
#include "control/control.h"
#include "control/placement.h"
#include "control/secrets.h"
#include "control/templates.h"
#include "service/oversight/admin_log.h"
#include "service/templates.h"

#define DROP_TIMEOUT (10 * SEC)
#define BUILD_TIMEOUT (1 * DAY)

enum {
    UPLOAD_PIECE = 1 * MIB,
    MAX_TEXTS = 65536,
    MAX_BUILDERS = 4096, /* the sandboxes of one build */
};

/* Something that a node keeps between calls; see call_keep() in service/local/control_calls.h. */
typedef struct {
    Caller caller;
    FleetNode *node;
    json_t *handle;
} Remote;

static int remote_open(const Caller *caller, Remote *ret, Error *err) {
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    ret->caller = caller_copy(caller);
    return placement_choose_builder(caller->service, caller->tenant, &ret->node, err);
}

static void drop(void *argument) {
    _free_ Remote *remote = argument;
    _node_call_ NodeCall call = {&remote->caller, "drop", json_pack("{so}", "handle", remote->handle),
                                 .timeout = DROP_TIMEOUT};
    if (peer_is_open(remote->node->peer))
        node_call(remote->node, &call, NULL);
    fleet_node_unref(remote->node);
    caller_free(&remote->caller);
}

static void remote_drop(Remote *remote) {
    if (!remote->handle)
        return;
    Remote *copy = NEW(Remote);
    *copy = (Remote){caller_copy(&remote->caller), fleet_node_ref(remote->node), TAKE(remote->handle)};
    fiber_spawn(&remote->caller.service->tasks, drop, copy);
}

static void remote_close(Remote *remote) {
    remote_drop(remote);
    fleet_node_unref(remote->node);
    caller_free(&remote->caller);
}
#define _remote_ _cleanup_(remote_close)

static json_t *with_key(const char *key) {
    return json_pack("{so}", "key", json_sanitized(str_from(key)));
}

int service_has_upload(const Caller *caller, const char *key, Error *err) {
    _remote_ Remote remote = {};
    _node_call_ NodeCall call = {caller, "has_upload", with_key(key)};
    return remote_open(caller, &remote, err) ?: node_call(remote.node, &call, err) ?: json_flag(call.reply.body, "result");
}

struct CacheUpload {
    Remote remote;
    Buf pending;
};

int service_begin_upload(const Caller *caller, const char *key, CacheUpload **ret, Error *err) {
    _cache_upload_ CacheUpload *upload = NEW(CacheUpload);
    _node_call_ NodeCall call = {caller, "begin_upload", with_key(key)};
    TRY(remote_open(caller, &upload->remote, err));
    TRY(quota_check_disk(caller->service, caller->tenant, err));
    TRY(node_call(upload->remote.node, &call, err));
    upload->remote.handle = node_call_result(&call, "handle");
    *ret = TAKE(upload);
    return 0;
}

static int send_pending(CacheUpload *upload, bool is_last, Error *err) {
    _node_call_ NodeCall call = {&upload->remote.caller, "write_upload",
                                 json_pack("{sO?, sb}", "handle", upload->remote.handle, "is_last", is_last),
                                 buf_str(&upload->pending)};
    TRY(node_call(upload->remote.node, &call, err));
    buf_clear(&upload->pending);
    return 0;
}

int cache_upload_write(CacheUpload *upload, Str bytes, Error *err) {
    buf_append(&upload->pending, bytes);
    return buf_len(&upload->pending) >= UPLOAD_PIECE ? send_pending(upload, false, err) : 0;
}

int cache_upload_commit(CacheUpload *upload, Error *err) {
    return send_pending(upload, true, err);
}

void cache_upload_close(CacheUpload *upload) {
    if (!upload)
        return;
    remote_close(&upload->remote);
    buf_free(&upload->pending);
    free(upload);
}

/* Any node may have been the tenant's builder for a while. */
int service_prune_build_cache(const Caller *caller, Error *err) {
    const Nodes *nodes = &caller->service->nodes;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(nodes_refresh(caller->service, err));
    for (size_t i = 0; i < nodes->list.count; i++) {
        _fleet_node_ FleetNode *node = fleet_node_ref(nodes->list.items[i]);
        _node_call_ NodeCall call = {caller, "prune_build_cache"};
        TRY(node->is_lost ? 0 : node_call(node, &call, err));
    }
    return 0;
}

struct TemplateBuild {
    Remote remote;
    json_t *policy;
    json_t *image; /* the reply that opened it */
};

static int check_texts(const json_t *reply, const char *key, Error *err) {
    _strv_ Strv texts = {};
    return json_to_strv(json_object_get(reply, key), key, MAX_TEXTS, &texts, NULL) < 0
               ? fail(err, -EBADMSG, "the node that builds has sent a malformed reply; upgrade it")
               : 0;
}

static int call_with_policy(TemplateBuild *build, NodeCall *call, Error *err) {
    json_auto_t *secrets = NULL;
    TRY(secrets_offer(call, build->policy, &secrets, err));
    node_call_set(call, "policy", json_incref(build->policy));
    call->admissions.secrets = secrets;
    return node_call(build->remote.node, call, err);
}

int service_begin_build(const Caller *caller, json_t *policy, json_t *warnings, TemplateBuild **ret,
                        Error *err) {
    _build_ TemplateBuild *build = NEW(TemplateBuild);
    _node_call_ NodeCall call = {caller, "check_build"};
    build->policy = json_incref(policy);
    TRY(remote_open(caller, &build->remote, err));
    TRY(call_with_policy(build, &call, err));
    TRY(check_texts(call.reply.body, "warnings", err));
    json_array_extend(warnings, json_object_get(call.reply.body, "warnings"));
    *ret = TAKE(build);
    return 0;
}

void build_close(TemplateBuild *build) {
    if (!build)
        return;
    remote_close(&build->remote);
    json_decref(build->policy);
    json_decref(build->image);
    free(build);
}

static int add_templates(NodeCall *call, const json_t *plan, Error *err) {
    const json_t *stages = json_object_get(plan, "stages");
    json_auto_t *added = json_object();
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(stages, i), "template"));
        json_auto_t *row = NULL;
        if (!name || json_object_get(added, name))
            continue;
        TRY(templates_find(call->caller->service, call->caller->tenant, name, &row, err));
        node_call_add_template(call, row);
        json_object_set_new(added, name, json_true());
    }
    return 0;
}

int build_run(TemplateBuild *build, const char *name, json_t *plan, BuildListener listener, void *context,
              json_t *missing, Error *err) {
    const Caller *caller = &build->remote.caller;
    TRY(service_check_template_name(caller, name, &(TemplateName){}, err));
    TRY(quota_check_disk(caller->service, caller->tenant, err));
    _node_call_ NodeCall call = {caller,
                                 "build",
                                 json_pack("{ss, sO}", "name", name, "plan", plan),
                                 .admissions = {MAX_BUILDERS, .are_builders = true},
                                 templates_commit,
                                 listener,
                                 context};
    call.timeout = BUILD_TIMEOUT;
    TRY(add_templates(&call, plan, err));
    int r = call_with_policy(build, &call, err);
    TRY(call.commit ? 0
                    : admin_log_record(caller, "template.build", admin_log_subject("template", name), err));
    TRY(r);
    TRY(check_texts(call.reply.body, "missing", err));
    json_array_extend(missing, json_object_get(call.reply.body, "missing"));
    return call.commit == NULL;
}

int build_open_image(TemplateBuild *build, const char *reference, const char *credentials, RegistryImage *ret,
                     Error *err) {
    _node_call_ NodeCall call = {&build->remote.caller, "open_image",
                                 json_pack("{ss, ss}", "reference", reference, "credentials", credentials)};
    build_close_image(build);
    TRY(call_with_policy(build, &call, err));
    build->remote.handle = node_call_result(&call, "handle");
    build->image = json_incref(call.reply.body);
    TRY(check_texts(build->image, "layers", err) ?: check_texts(build->image, "env", err));
    *ret = (RegistryImage){json_object_get(build->image, "layers"), json_object_get(build->image, "env")};
    return 0;
}

int build_pull_layer(TemplateBuild *build, size_t index, uint64_t limit, Error *err) {
    const Remote *remote = &build->remote;
    _node_call_ NodeCall call = {&remote->caller, "pull_layer",
                                 json_pack("{sO?, sI, sI}", "handle", remote->handle, "index",
                                           as_integer(index), "limit", as_integer(limit))};
    return quota_check_disk(remote->caller.service, remote->caller.tenant, err)
               ?: node_call(remote->node, &call, err);
}

void build_close_image(TemplateBuild *build) {
    remote_drop(&build->remote);
    json_decref(TAKE(build->image));
}
