#include "service/sandboxes.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "sandbox/template_snapshot.h"
#include "sandbox/usage.h"
#include "service/local/lookup.h"
#include "vmm/platform.h"

/* NOLINTNEXTLINE(misc-redundant-expression): the two sides are meant to stay equal */
static_assert(SANDBOX_MAX_TTL == MAX_TTL && SANDBOX_TIMEOUT_ON_WAKING == TIMEOUT_ON_WAKING,
              "the limits in service/sandboxes.h must match the node's");

int service_get_sandbox(const Caller *caller, const char *id, FindMode mode, SandboxInfo *ret, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_READ, id, &sandbox, err));
    bool waits = mode == FIND_STARTED || (mode == FIND_PRESENT && !sandbox->remove_requested);
    int r = waits ? sandbox_await_start(sandbox, err) : 0;
    if (mode == FIND_PRESENT && sandbox->remove_requested)
        return node_no_such_sandbox(id, err);
    TRY(r);
    *ret = sandbox_info_of(sandbox);
    return 0;
}

static void describe_with_usage(void *list, const Sandbox *sandbox, json_t *usage) {
    json_t *description = sandbox_describe(sandbox);
    json_object_set(description, "usage", usage);
    json_array_append_new(list, description);
}

int service_describe_sandbox(const Caller *caller, const char *id, json_t **ret, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _usage_survey_ UsageSurvey survey = {};
    json_auto_t *list = json_array();
    TRY(lookup_sandbox(caller, MAY_READ, id, &sandbox, err));
    usage_survey_add(&survey, sandbox);
    TRY(usage_survey_run(&survey, describe_with_usage, list));
    *ret = json_incref(json_array_get(list, 0));
    return 0;
}

/* `label` is KEY or KEY=VALUE. */
static bool has_label(const Sandbox *sandbox, Str label) {
    Str name, wanted;
    bool has_value = str_cut(label, '=', &name, &wanted);
    const char *value = json_string_value(json_object_getn(sandbox->spec.labels, name.ptr, name.len));
    return value && (!has_value || str_equal(str_from(value), wanted));
}

static bool is_selected(const Caller *caller, const SandboxQuery *query, const Sandbox *sandbox) {
    for (size_t i = 0; i < json_array_size(query->labels); i++)
        if (!has_label(sandbox, json_str(json_array_get(query->labels, i))))
            return false;
    return caller_sees_sandbox(caller, sandbox);
}

/* The node keeps its sandboxes in the order of the lists, so nothing has to be sorted. */
static int select_sandboxes(const Caller *caller, const SandboxQuery *query,
                            void (*visit)(void *context, Sandbox *sandbox), void *context, Error *err) {
    TRY(caller_require(caller, MAY_READ, NULL, err));
    Str time, id;
    str_cut(str_from(query->after ?: ""), ',', &time, &id);
    _free_ char *created = str_dup(time);
    size_t left = query->limit ?: SIZE_MAX;
    for (Sandbox *sandbox = node_next_after(caller_node(caller), caller->tenant, created, id);
         sandbox && left > 0 && streq(sandbox->spec.tenant, caller->tenant);
         sandbox = TAILQ_NEXT(sandbox, link)) {
        if (is_selected(caller, query, sandbox)) {
            visit(context, sandbox);
            left--;
        }
    }
    return 0;
}

typedef struct {
    SandboxVisitor visit;
    void *context;
} Listing;

static void visit_info(void *argument, Sandbox *sandbox) {
    const Listing *listing = argument;
    _sandbox_info_ SandboxInfo info = sandbox_info_of(sandbox);
    listing->visit(listing->context, &info);
}

int service_list_sandboxes(const Caller *caller, const SandboxQuery *query, SandboxVisitor visit,
                           void *context, Error *err) {
    return select_sandboxes(caller, query, visit_info, &(Listing){visit, context}, err);
}

static void add_description(void *list, Sandbox *sandbox) {
    json_array_append_new(list, sandbox_describe(sandbox));
}

static void add_to_survey(void *survey, Sandbox *sandbox) {
    usage_survey_add(survey, sandbox);
}

int service_describe_sandboxes(const Caller *caller, const SandboxQuery *query, bool with_usage, json_t **ret,
                               Error *err) {
    json_auto_t *list = json_array();
    _usage_survey_ UsageSurvey survey = {};
    TRY(with_usage ? select_sandboxes(caller, query, add_to_survey, &survey, err)
                   : select_sandboxes(caller, query, add_description, list, err));
    TRY(usage_survey_run(&survey, describe_with_usage, list));
    *ret = TAKE(list);
    return 0;
}

struct Creation {
    Sandbox *sandbox;
    json_t *warnings;
};

static int make_spec(const Caller *caller, json_t *settings, SandboxSpec *ret, json_t *warnings, Error *err) {
    const char *name = json_string_value(json_object_get(settings, "template")) ?: "base";
    const VmmDriver *driver = caller_node(caller)->driver;
    _template_ Template template = TEMPLATE_CLOSED;
    json_auto_t *platform = NULL;
    TRY(platform_get(driver, &platform, err));
    TRY(template_open(caller->tenant, name, &template, err));
    TRY(spec_from_request(settings, &template, caller->tenant, driver, ret, err));

    if (template_is_saved(&template) && !template_keeps_memory(&template, platform, ret->size))
        json_array_append_new(
            warnings, json_sprintf("\"%s\" was saved with another size, VMM, processor or host kernel, "
                                   "so this sandbox has its files but not its processes",
                                   name));
    return 0;
}

int service_create_sandbox(const Caller *caller, const CreateRequest *request, Creation **ret, Error *err) {
    static const ExpiryKind expiries[] = {
        [ON_TIMEOUT_NONE] = EXPIRY_TTL,
        [ON_TIMEOUT_REMOVE] = EXPIRY_TIMEOUT_REMOVES,
        [ON_TIMEOUT_SUSPEND] = EXPIRY_TIMEOUT_SUSPENDS,
    };
    TRY(caller_require(caller, MAY_USE, NULL, err));
    Node *node = caller_node(caller);
    json_auto_t *key_policy = caller_key_policy(caller), *warnings = json_array();
    _effective_policy_ EffectivePolicy *policy = NULL;
    const PolicyRequest wanted = {.tenant = caller->tenant,
                                  .document = json_object_get(request->settings, "policy"),
                                  .key_policy = key_policy,
                                  .warnings = warnings,
                                  .secrets = caller->secrets};
    TRY(effective_policy_resolve(node->config, &wanted, &policy, err));

    /* The template is read after the policy, since it could be replaced while that waits for the vault. */
    _spec_ SandboxSpec spec = {};
    TRY(make_spec(caller, request->settings, &spec, warnings, err));
    FOR_EACH_OF(mount, spec.volumes.items, spec.volumes.count)
        TRY(caller_require_volume(caller, mount->name, !mount->read_only, err));
    Idempotency idempotency;
    TRY(idempotency_of(request->idempotency_key, request->original, &idempotency, err));
    spec_set_text(&spec.idempotency_key, idempotency.key.hex);
    spec_set_text(&spec.request_digest, idempotency.request.hex);
    spec.ticket = caller->ticket;
    spec.is_helper = request->is_helper;
    spec_set_text(&spec.key, caller_key_id(caller));
    spec_set_policy(&spec, policy);
    spec.expiry = expiries[request->on_timeout];
    if (request->annotations)
        json_object_set(spec.extensions, ANNOTATIONS_MEMBER, request->annotations);

    Sandbox *sandbox;
    TRY(node_create(node, &spec, &sandbox, err));
    *ret = NEW(Creation);
    **ret = (Creation){sandbox, TAKE(warnings)};
    return 0;
}

const char *creation_id(const Creation *creation) {
    return sandbox_id(creation->sandbox);
}

json_t *creation_describe(const Creation *creation) {
    return sandbox_describe(creation->sandbox);
}

json_t *creation_warnings(const Creation *creation) {
    return creation->warnings;
}

int creation_wait(Creation *creation, Error *err) {
    return sandbox_await_start(creation->sandbox, err);
}

int creation_finish(Creation *creation, int result) {
    if (result < 0 && !*creation->sandbox->spec.idempotency_key)
        sandbox_request_removal(creation->sandbox);
    sandbox_unref(creation->sandbox);
    json_decref(creation->warnings);
    free(creation);
    return result;
}

struct Lease {
    Sandbox *sandbox;
};

static int take_lease(Sandbox *sandbox, Lease **held, Error *err) {
    Lease *lease = *held;
    if (lease && lease->sandbox == sandbox)
        return 0;
    if (lease && !lease->sandbox->remove_requested)
        return fail(err, -EEXIST, "this connection holds a lease already; use another connection");
    if (!lease)
        lease = *held = NEW(Lease);
    sandbox_unref(lease->sandbox);
    lease->sandbox = sandbox_ref(sandbox);
    sandbox_lease(sandbox);
    return 0;
}

int service_take_lease(const Caller *caller, const char *id, Lease **held, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_USE, id, &sandbox, err));
    if (!sandbox->spec.leased)
        return sandbox_has_no_lease(err);
    return take_lease(sandbox, held, err);
}

int creation_take_lease(Creation *creation, Lease **held, Error *err) {
    return creation->sandbox->spec.leased ? take_lease(creation->sandbox, held, err) : 0;
}

void lease_release(Lease *lease) {
    if (!lease)
        return;
    sandbox_end_lease(lease->sandbox);
    sandbox_unref(lease->sandbox);
    free(lease);
}

int service_remove_sandbox(const Caller *caller, const char *id, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_USE, id, &sandbox, err));
    return sandbox_remove(sandbox, err);
}

int service_extend_sandbox(const Caller *caller, const char *id, usec_t more, json_t **description,
                           Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_started_sandbox(caller, MAY_USE, id, &sandbox, err));
    TRY(sandbox_extend(sandbox, more, err));
    *description = sandbox_describe(sandbox);
    return 0;
}

int service_set_expiry(const Caller *caller, const char *id, usec_t wall_time, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_USE, id, &sandbox, err));
    return sandbox_set_expiry(sandbox, wall_time, err);
}

int service_annotate(const Caller *caller, const char *id, json_t *members, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_USE, id, &sandbox, err));
    return sandbox_annotate(sandbox, members, err);
}
