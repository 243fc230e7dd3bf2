#include "api/creation.h"

#include "crypto/primitives.h"
#include "sandbox/template_snapshot.h"
#include "sandbox/terms.h"
#include "vmm/platform.h"

enum {
    MAX_IDEMPOTENCY_KEY = 255
};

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

static int make_spec(const Request *request, json_t *order, SandboxSpec *ret, json_t *warnings, Error *err) {
    const char *name = json_string_value(json_object_get(order, "template")) ?: "base";
    _template_ Template template = TEMPLATE_CLOSED;
    json_auto_t *platform = NULL;
    TRY(platform_get(request->node->driver, &platform, err));
    TRY(template_open(request->caller.tenant, name, &template, err));
    TRY(spec_from_request(order, &template, request->caller.tenant, request->node->driver, ret, err));

    if (template_is_saved(&template) && !template_keeps_memory(&template, platform, ret->size))
        json_array_append_new(
            warnings, json_sprintf("\"%s\" was saved with another size, VMM, processor or host kernel, "
                                   "so this sandbox has its files but not its processes",
                                   name));
    return 0;
}

int creation_begin(const Request *request, json_t *order, json_t *more, json_t *warnings, Sandbox **ret,
                   Error *err) {
    _spec_ SandboxSpec spec = {};
    json_auto_t *key_policy = caller_key_policy(&request->caller), *terms = NULL;
    TRY(terms_make(
        request->node,
        &(TermsRequest){request->caller.tenant, json_object_get(order, "policy"), key_policy, NULL, warnings},
        &terms, err));
    TRY(make_spec(request, order, &spec, warnings,
                  err)); /* last, as the template may be replaced during a wait */
    TRY(describe_origin(request, spec.json, err));
    json_object_update(spec.json, more);
    json_object_set(spec.json, "terms", terms);
    return node_create(request->node, &spec, ret, err);
}

/* Without an idempotency key, nobody could ever learn its id. */
int creation_end(Sandbox *sandbox, int result) {
    if (result < 0 && !json_object_get(sandbox->spec.json, "idempotency_key"))
        sandbox_request_removal(sandbox);
    return result;
}
