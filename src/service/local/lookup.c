#include "service/local/lookup.h"

#include "sandbox/browser_actions.h"

static_assert(SANDBOX_ID_SIZE == MACHINE_ID_LENGTH + 1, "a sandbox's id is its machine's");

bool caller_sees_sandbox(const Caller *caller, const Sandbox *sandbox) {
    return caller_sees(caller, sandbox->spec.tenant, sandbox->spec.key);
}

int lookup_sandbox(const Caller *caller, Role roles, const char *id, Sandbox **ret, Error *err) {
    TRY(caller_require(caller, roles, NULL, err));
    TRY(node_find(caller_node(caller), caller->tenant, id, ret, err));
    return caller_sees_sandbox(caller, *ret) ? 0 : node_no_such_sandbox(id, err);
}

int lookup_started_sandbox(const Caller *caller, Role roles, const char *id, Sandbox **ret, Error *err) {
    TRY(lookup_sandbox(caller, roles, id, ret, err));
    return sandbox_await_start(*ret, err);
}

SandboxInfo sandbox_info_of(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    SandboxInfo info = {
        .state = sandbox_state_name(sandbox->state),
        .vmm = spec->driver->name,
        .expires = spec->expires,
        .size = spec->size,
        .labels = json_incref(spec->labels),
        .annotations = json_incref(sandbox_annotations(sandbox)),
        .is_starting = sandbox->state == SANDBOX_STARTING,
        .is_paused = sandbox->state == SANDBOX_PAUSED,
        .has_failed = sandbox->state == SANDBOX_FAILED,
        .is_running = sandbox->state == SANDBOX_RUNNING && !sandbox->is_stopping_guest,
        .is_removing = sandbox->remove_requested,
        .is_builder = spec->is_builder,
        .is_helper = spec->is_helper,
        .volumes = spec->volumes.count > 0 ? volume_mounts_to_json(&spec->volumes, false) : NULL,
        .has_browser = browser_is_present(spec),
        .has_timeout = spec->expiry != EXPIRY_TTL,
        .suspends_on_timeout = spec->expiry == EXPIRY_TIMEOUT_SUSPENDS,
    };
    STR_COPY(info.id, str_from(sandbox_id(sandbox)));
    STR_COPY(info.tenant, str_from(spec->tenant));
    STR_COPY(info.name, str_from(spec->name));
    STR_COPY(info.template, str_from(spec->template));
    STR_COPY(info.created.text, str_from(spec->created));
    return info;
}

json_t *sandbox_annotations(const Sandbox *sandbox) {
    return json_object_get(sandbox->spec.extensions, ANNOTATIONS_MEMBER);
}

/* The object is replaced, not changed, since every SandboxInfo that was handed out shares it. */
int sandbox_annotate(Sandbox *sandbox, json_t *members, Error *err) {
    if (!members)
        return 0;
    json_t *annotations = json_copy(sandbox_annotations(sandbox)) ?: json_object();
    json_object_update(annotations, members);
    json_object_set_new(sandbox->spec.extensions, ANNOTATIONS_MEMBER, annotations);
    return sandbox_store_spec(sandbox, err);
}
