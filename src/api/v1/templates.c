/* The routes for templates, their builds, and the build cache. */
#include "service/templates.h"

#include "api/pagination.h"
#include "api/v1/v1.h"

int v1_list_templates(Request *request, Error *err) {
    _strv_ Strv names = {};
    TRY(service_list_templates(&request->caller, &names, err));
    json_t *list = json_array();
    for (size_t i = 0; i < names.count; i++) {
        _template_info_ TemplateInfo template = {};
        if (service_get_template(&request->caller, names.items[i], &template, NULL) == 0)
            json_array_append(list, template.description);
        else
            json_array_append_new(list, json_pack("{so, sb}", "name",
                                                  json_sanitized(str_from(names.items[i])), "damaged", true));
    }
    return respond_page(request, "templates", list, "name", "tag", err);
}

/* With its variables and ONBUILD triggers, which a Dockerfile may build on. */
int v1_get_template(Request *request, Error *err) {
    _template_info_ TemplateInfo template = {};
    TRY(service_get_template(&request->caller, request_id(request), &template, err));
    json_object_set(template.description, "env", json_object_get(template.settings, "env"));
    json_object_set(template.description, "onbuild", json_object_get(template.settings, "onbuild"));
    return respond(request, 200, TAKE(template.description));
}

int v1_put_template(Request *request, Error *err) {
    const char *source, *checkpoint = NULL;
    if (json_object_get(request->json, "template")) {
        TRY(json_extract(request->json, err, "{ss !}", "template", &source));
        TRY(service_tag_template(&request->caller, source, request_id(request), err));
    } else {
        TRY(json_extract(request->json, err, "{ss, s?s !}", "sandbox", &source, "checkpoint", &checkpoint));
        TRY(service_save_template(&request->caller, source, checkpoint, true, request_id(request), err));
    }
    return v1_get_template(request, err);
}

int v1_remove_template(Request *request, Error *err) {
    return service_remove_template(&request->caller, request_id(request), err);
}

int v1_warm_template(Request *request, Error *err) {
    json_t *snapshot;
    TRY(service_warm_template(&request->caller, request_id(request), request->json, &snapshot, err));
    return respond(request, 200, snapshot);
}

static int send_event(void *request, json_t *event) {
    return respond_line(request, event);
}

int v1_build_template(Request *request, Error *err) {
    const char *name = request_id(request);
    json_auto_t *warnings = json_array(), *missing = json_array();
    _build_ TemplateBuild *build = NULL;
    TRY(service_begin_build(&request->caller, json_object_get(request->json, "policy"), warnings, &build,
                            err));
    if (!TRY(build_run(build, name, request->json, send_event, request, missing, err)))
        return respond_line(
            request, json_pack("{ss, sO, sO}", "event", "missing", "uploads", missing, "warnings", warnings));

    _template_info_ TemplateInfo template = {};
    TRY(service_get_template(&request->caller, name, &template, err));
    return respond_line(request, json_pack("{ss, sO, sO}", "event", "built", "template", template.description,
                                           "warnings", warnings));
}

int v1_upload_for_build(Request *request, Error *err) {
    return request_upload_to_cache(request, &request->caller, request_id(request), err);
}

int v1_prune_build_cache(Request *request, Error *err) {
    return service_prune_build_cache(&request->caller, err);
}
