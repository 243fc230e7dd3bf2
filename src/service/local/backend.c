/* The calls of service/backend.h that only pass on to the node or the store. */
#include "sandbox/audit.h"
#include "service/local/lookup.h"

int backend_add_key(Service *service, const KeyRequest *request, Buf *secret, json_t **row, Error *err) {
    int r = store_add_key(service->node.database, request, secret, row, err);

    /* It may be the next to expire, and its row may be there even after a failure. */
    expiry_timer_reschedule(&service->key_expiry);
    return r;
}

int backend_find_key(Service *service, Str secret, json_t **row, Error *err) {
    return store_find_key(service->node.database, secret, row, err);
}

int backend_get_key(Service *service, const char *id, json_t **row, Error *err) {
    return store_get_key(service->node.database, id, row);
}

int backend_note_key_use(Service *service, const char *id, const char *time, Error *err) {
    return store_note_key_use(service->node.database, id, time, err);
}

int backend_list_keys(Service *service, const char *tenant, json_t **rows, Error *err) {
    return store_list_keys(service->node.database, tenant, rows, err);
}

int backend_remove_key(Service *service, const char *tenant, const char *name, json_t **row, Error *err) {
    return store_remove_key(service->node.database, tenant, name, row, err);
}

/* The vault has waited for its own gateways, and there are no others. */
int backend_announce_secret(Service *service, const char *tenant, const char *name, Error *err) {
    return 0;
}

void backend_release_secrets(Service *service, const char *tenant, const Strv *names) {
    node_release_secrets(&service->node, tenant, names);
}

int backend_check_source(Service *service, Error *err) {
    return 0;
}

int backend_open_cookies(const Caller *caller, const char *id, json_t **secrets, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_MANAGE, id, &sandbox, err));
    *secrets = json_incref(json_object_get(sandbox->spec.policy->document, "secrets"));
    return part_open(&sandbox->folder, PART_COOKIES, err);
}

int backend_audit_profile(const Caller *caller, const char *id, const char *name, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_MANAGE, id, &sandbox, err));
    return sandbox_audit(sandbox, "profile", json_pack("{ss}", "secret", name), err);
}

static TokenSubject subject_of(const Sandbox *sandbox) {
    TokenSubject subject = {sandbox_info_of(sandbox)};
    STR_COPY(subject.secret, str_from(sandbox->spec.port_secret));
    return subject;
}

int backend_find_subject(Service *service, Str id, TokenSubject *ret, Error *err) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(&service->node, id);
    if (sandbox)
        *ret = subject_of(sandbox);
    return sandbox != NULL;
}

bool backend_visit_subjects(Service *service, bool (*visit)(void *context, const TokenSubject *subject),
                            void *context) {
    bool is_found = false;
    for (const Sandbox *each = TAILQ_FIRST(&service->node.sandboxes); each && !is_found;
         each = TAILQ_NEXT(each, link)) {
        if (!sandbox_annotations(each))
            continue;
        TokenSubject subject = subject_of(each);
        is_found = visit(context, &subject);
        sandbox_info_free(&subject.info);
    }
    return is_found;
}

Events *backend_events(Service *service) {
    return &service->node.events;
}
