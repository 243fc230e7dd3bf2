
#include "api/page.h"
#include "api/ports.h"
#include "api/v1/v1.h"
#include "base/crypto.h"
#include "http/url.h"
#include "sandbox/platform.h"
#include "sandbox/terms.h"
#include "sandbox/usage.h"
#include "sandbox/warm.h"

enum {
    MAX_IDEMPOTENCY_KEY = 255
};

static int hand_over(Request *request, Sandbox *sandbox, json_t *warnings, Error *err) {
    if (sandbox->spec.leased)
        TRY(request_lease(request, sandbox, err));
    if (query_flag(request, "follow"))
        TRY(respond_line(request, sandbox_describe(sandbox)));
    TRY(sandbox_await_start(sandbox, err));
    json_t *description = sandbox_describe(sandbox);
    json_object_set(description, "warnings", warnings);
    return request->streaming ? respond_line(request, description) : respond(request, 201, description);
}

/* Notes in `origin` who is asking and, if they gave an idempotency key, for what. */
static int describe_origin(const Request *request, json_t *origin, Error *err) {
    Str key = http_field(&request->head, STR("Idempotency-Key"));
    if (request->caller.key)
        json_object_set(origin, "key", json_object_get(request->caller.key, "id"));
    if (!key.ptr)
        return 0;
    if (key.len == 0 || key.len > MAX_IDEMPOTENCY_KEY)
        return fail(err, -EINVAL, "the Idempotency-Key is empty or too long; give 1 to %d bytes",
                    MAX_IDEMPOTENCY_KEY);
    _free_ char *body = json_dumps(request->json, JSON_SORT_KEYS);
    return json_object_update_new(origin, json_pack("{ss, ss}", "idempotency_key", sha256(key).hex,
                                                    "request_digest", sha256(str_from(body)).hex));
}

static bool same_text(const json_t *a, const json_t *b, const char *key) {
    return streq(json_text(a, key), json_text(b, key));
}

static int find_earlier(Fleet *fleet, const json_t *spec, Sandbox **ret, Error *err) {
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link) {
        const json_t *earlier = sandbox->spec.json;
        if (sandbox->doomed || !json_object_get(earlier, "idempotency_key") ||
            !same_text(earlier, spec, "idempotency_key") || !same_text(earlier, spec, "tenant") ||
            !same_text(earlier, spec, "key"))
            continue;
        if (!same_text(earlier, spec, "request_digest"))
            return fail(err, -EEXIST,
                        "that Idempotency-Key came with another request; use a new key for each sandbox");
        *ret = sandbox_ref(sandbox);
    }
    return 0;
}

static int make_spec(const Request *request, SandboxSpec *ret, json_t *warnings, Error *err) {
    const char *name = json_string_value(json_object_get(request->json, "template")) ?: "base";
    _template_ Template template = TEMPLATE_CLOSED;
    json_auto_t *platform = NULL;
    TRY(platform_get(request->fleet->driver, &platform, err));
    TRY(template_open(request->caller.tenant, name, &template, err));
    TRY(spec_from_request(request->json, &template, request->caller.tenant, request->fleet->driver, ret,
                          err));

    if (template_is_saved(&template) && !template_keeps_memory(&template, platform, ret->size))
        json_array_append_new(
            warnings, json_sprintf("\"%s\" was saved with another size, VMM, processor or host kernel, "
                                   "so this sandbox has its files but not its processes",
                                   name));
    return 0;
}

int v1_create_sandbox(Request *request, Error *err) {
    _spec_ SandboxSpec spec = {};
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *warnings = json_array();
    json_auto_t *ceiling = caller_ceiling(&request->caller), *terms = NULL;
    TRY(terms_make(request->fleet,
                   &(TermsRequest){request->caller.tenant, json_object_get(request->json, "policy"), ceiling,
                                   NULL, warnings},
                   &terms, err));
    TRY(make_spec(request, &spec, warnings, err)); /* last, as the template may be replaced during a wait */
    TRY(describe_origin(request, spec.json, err));
    json_object_set(spec.json, "terms", terms);
    TRY(find_earlier(request->fleet, spec.json, &sandbox, err));
    if (!sandbox)
        TRY(fleet_create(request->fleet, &spec, &sandbox, err));

    /* Without an idempotency key, nobody could ever learn its id. */
    int r = hand_over(request, sandbox, warnings, err);
    if (r < 0 && !json_object_get(sandbox->spec.json, "idempotency_key"))
        sandbox_doom(sandbox);
    return r;
}

/* Each `label` in the query is KEY or KEY=VALUE. */
static bool has_labels(const Request *request, const Sandbox *sandbox) {
    _buf_ Buf label = {};
    for (Str query = url_query(request->head.target); url_query_next(&query, STR("label"), &label);
         buf_clear(&label)) {
        Str name, wanted;
        bool has_value = str_cut(buf_str(&label), '=', &name, &wanted);
        const char *value = json_string_value(json_object_getn(sandbox->spec.labels, name.ptr, name.len));
        if (!value || (has_value && !str_equal(str_from(value), wanted)))
            return false;
    }
    return true;
}

int v1_list_sandboxes(Request *request, Error *err) {
    json_t *list = json_array();
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &request->fleet->sandboxes, link)
        if (caller_sees(&request->caller, sandbox->spec.json) && has_labels(request, sandbox))
            json_array_append_new(list, sandbox_describe(sandbox));
    return respond_page(request, "sandboxes", list, "created", "id", err);
}

int v1_get_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    json_t *description = sandbox_describe(sandbox);
    json_object_set_new(description, "usage", sandbox_usage(sandbox));
    return respond(request, 200, description);
}

int v1_extend_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    usec_t more = 0;
    TRY(json_extract(request->json, err, "{so !}", "by", &(json_t *){NULL}));
    TRY(duration_from_request(request->json, "by", MAX_TTL, &more, err));
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(sandbox_extend(sandbox, more, err));
    return respond(request, 200, sandbox_describe(sandbox));
}

int v1_remove_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return sandbox_remove(sandbox, err);
}

int v1_lease_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return request_lease(request, sandbox, err);
}

int v1_describe_port(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    uint16_t port;
    json_t *access;
    TRY(port_parse(str_from(request->parameters.items[1]), &port, err));
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(port_describe(request, sandbox, port, &access, err));
    return respond(request, 200, access);
}

int v1_tunnel(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    uint16_t port;
    TRY(port_parse(str_from(request->parameters.items[1]), &port, err));
    TRY(request_running_sandbox(request, &sandbox, err));
    return port_tunnel(request, sandbox, port, err);
}
