/* Building templates. Uploads pass through unread. */
#include "api/uploads.h"
#include "api/v1/v1.h"
#include "sandbox/terms.h"
#include "template/build/build.h"
#include "template/catalogue.h"

static int tell_client(void *request, json_t *event) {
    return respond_line(request, event);
}

int v1_build_template(Request *request, Error *err) {
    const char *tenant = request->caller.tenant, *name = request->parameters.items[0];
    json_auto_t *warnings = json_array(), *missing = json_array(), *terms = NULL;
    TRY(terms_make(request->node,
                   &(TermsRequest){tenant, json_object_get(request->json, "policy"), NULL, NULL, warnings},
                   &terms, err));
    const BuildRequest build = {request->node,
                                tenant,
                                name,
                                request->json,
                                terms,
                                {tell_client, request},
                                json_text(request->caller.key, "id")};
    if (!TRY(template_build(&build, missing, err)))
        return respond_line(
            request, json_pack("{ss, sO, sO}", "event", "missing", "uploads", missing, "warnings", warnings));

    _template_ Template template = TEMPLATE_CLOSED;
    TRY(template_open(tenant, name, &template, err));
    return respond_line(request, json_pack("{ss, so, sO}", "event", "built", "template",
                                           template_describe(&template), "warnings", warnings));
}

int v1_upload_for_build(Request *request, Error *err) {
    const char *key = request->parameters.items[0];
    TRY(cache_key_check(key, err));
    Folder entry = cache_entry(request->caller.tenant, key);
    return request_upload(request, request->caller.tenant, &entry, err);
}

int v1_prune_build_cache(Request *request, Error *err) {
    return build_cache_prune(request->caller.tenant, err);
}
