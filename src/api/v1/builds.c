/* Building templates. Uploads pass through unread. */
#include "api/v1/v1.h"
#include "sandbox/admission.h"
#include "sandbox/terms.h"
#include "template/build.h"
#include "template/catalogue.h"

#define UPLOAD_STALL (10 * MINUTE)

static int tell_client(void *request, json_t *event) {
    return respond_line(request, event);
}

int v1_build_template(Request *request, Error *err) {
    const char *tenant = request->caller.tenant, *name = request->parameters.items[0];
    json_auto_t *warnings = json_array(), *missing = json_array(), *terms = NULL;
    TRY(terms_make(request->fleet,
                   &(TermsRequest){tenant, json_object_get(request->json, "policy"), NULL, NULL, warnings},
                   &terms, err));
    const BuildRequest build = {request->fleet, tenant, name, request->json, terms, {tell_client, request}};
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
    _upload_ Upload upload = UPLOAD_CLOSED;
    TRY(cache_key_check(key, err));
    TRY(admission_to_store(request->fleet, request->caller.tenant, err));
    TRY(upload_begin(&upload, err));
    for (Str piece;
         TRY(http_read_piece(&request->client->conn, &request->body, &piece, after(UPLOAD_STALL), err));)
        TRY(upload_add(&upload, piece, err));
    Folder entry = cache_entry(request->caller.tenant, key);
    return upload_commit(&upload, &entry, err);
}

int v1_prune_build_cache(Request *request, Error *err) {
    return build_cache_prune(request->caller.tenant, err);
}
