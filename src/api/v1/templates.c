
#include "api/pagination.h"
#include "api/v1/v1.h"
#include "base/fs.h"
#include "base/home.h"
#include "sandbox/template_snapshot.h"
#include "template/catalogue.h"

int v1_list_templates(Request *request, Error *err) {
    _strv_ Strv names = {};
    json_t *list = json_array();
    template_list_names(request->caller.tenant, &names);
    for (size_t i = 0; i < names.count; i++) {
        _template_ Template template = TEMPLATE_CLOSED;
        json_array_append_new(
            list,
            template_open(request->caller.tenant, names.items[i], &template, NULL) == 0
                ? template_describe(&template)
                : json_pack("{so, sb}", "name", json_sanitized(str_from(names.items[i])), "damaged", true));
    }
    return respond_page(request, "templates", list, "name", "tag", err);
}

/* With its variables, which a Dockerfile may build on. */
int v1_get_template(Request *request, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    TRY(template_open(request->caller.tenant, request->parameters.items[0], &template, err));
    json_t *description = template_describe(&template);
    json_object_set(description, "env", json_object_get(template.settings, "env"));
    return respond(request, 200, description);
}

int v1_put_template(Request *request, Error *err) {
    const char *tenant = request->caller.tenant, *name = request->parameters.items[0], *source,
               *checkpoint = NULL;
    if (json_object_get(request->json, "template")) {
        TRY(json_extract(request->json, err, "{ss !}", "template", &source));
        TRY(catalogue_tag(tenant, source, name, err));
    } else {
        _sandbox_ Sandbox *sandbox = NULL;
        TRY(json_extract(request->json, err, "{ss, s?s !}", "sandbox", &source, "checkpoint", &checkpoint));
        TRY(node_find(request->node, tenant, source, &sandbox, err));
        TRY(catalogue_save(sandbox, checkpoint, true, name, err));
    }
    return v1_get_template(request, err);
}

int v1_remove_template(Request *request, Error *err) {
    return catalogue_remove(request->caller.tenant, request->parameters.items[0], err);
}

int v1_warm_template(Request *request, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _files_ Files files = FILES_CLOSED, snapshot = FILES_CLOSED;
    SnapshotKey key;
    TRY(template_open(request->caller.tenant, request->parameters.items[0], &template, err));
    Folder folder = folder_at("%s", template.folder);
    SnapshotRequest warming = {request->node, request->caller.tenant, &template, &files,
                               template_size(&template)};
    TRY(size_from_request(request->json, &warming.size, err));
    TRY(files_open(&folder, &files, err));
    int built = TRY(template_snapshot_open(&warming, &key, &snapshot, err));
    return respond(request, 200, json_pack("{ss, sb}", "snapshot", key.text, "built", built));
}
