/* The calls of service/templates.h, but for builds. */
#include "service/templates.h"

#include "control/admission.h"
#include "control/control.h"
#include "control/sandbox_call.h"
#include "control/templates.h"
#include "image/stock.h"
#include "sandbox/spec.h"
#include "service/backend.h"
#include "template/catalogue.h"

int service_get_template(const Caller *caller, const char *name, TemplateInfo *ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    TRY(templates_find(caller->service, caller->tenant, name, &row, err));
    const Template template = template_of_row(row);
    *ret = template_info_of(caller, &template);
    return 0;
}

int service_list_templates(const Caller *caller, Strv *names, Error *err) {
    return caller_require(caller, MAY_READ, NULL, err)
               ?: templates_list_names(caller->service, caller->tenant, names, err);
}

int service_check_template_name(const Caller *caller, const char *name, TemplateName *ret, Error *err) {
    _strv_ Strv names = {};
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(catalogue_parse_name(name, ret, err));
    TRY(templates_list_names(caller->service, caller->tenant, &names, err));
    _free_ char *whole = xasprintf("%s:%s", ret->name, ret->tag);
    return names.count >= MAX_TEMPLATES && !strv_contains(&names, whole) ? catalogue_is_full(err) : 0;
}

int backend_save_template(const Caller *caller, const char *id, const char *checkpoint, bool with_memory,
                          const char *name, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(caller, MAY_MANAGE, id, &row, err));
    TRY(service_check_template_name(caller, name, &(TemplateName){}, err));
    TRY(quota_check_disk(caller->service, caller->tenant, err));
    _node_call_ NodeCall call = {
        caller, "save_template",
        json_pack("{ss*, sb, ss}", "checkpoint", checkpoint, "with_memory", with_memory, "name", name),
        .commit = templates_commit};
    return sandbox_call(&row, &call, err);
}

int backend_tag_template(const Caller *caller, const char *source, const char *name, Error *err) {
    json_auto_t *row = NULL, *outcome = NULL;
    TemplateName label;
    TRY(service_check_template_name(caller, name, &label, err));
    TRY(templates_find(caller->service, caller->tenant, source, &row, err));
    json_object_del(row, "settings");
    TRY(QUERY_ROW(caller->service, &outcome, err, "SELECT tag_template($1, $2, $3, $4, $5) AS fits",
                  "[O, s, s, s, i]", row, caller->tenant, label.name, label.tag, MAX_TEMPLATES));
    if (!json_object_get(outcome, "fits"))
        return fail(err, -ENOENT, "the template \"%s\" has just been removed", source);
    return json_flag(outcome, "fits") ? 0 : catalogue_is_full(err);
}

/* The operator may remove the fleet's copy of a stock template. The next node to renew its lease then offers
 * its own. */
int backend_remove_template(const Caller *caller, const char *name, Error *err) {
    json_auto_t *outcome = NULL;
    _strv_ Strv names = {};
    TemplateName label;
    bool is_stock = caller->role == ROLE_OPERATOR && stock_find(name);
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(is_stock ? template_name_parse(name, &label, err) : catalogue_parse_name(name, &label, err));
    TRY(QUERY_ROW(caller->service, &outcome, err, "SELECT remove_template($1, $2, $3) AS existed",
                  "[s, s, s]", is_stock ? INSTALLATION_KEY : caller->tenant, label.name, label.tag));
    if (json_flag(outcome, "existed"))
        return 0;
    return templates_list_names(caller->service, caller->tenant, &names, err)
               ?: no_such_template(name, &names, err);
}

/* On every node that is ready, one after the other. */
int service_warm_template(const Caller *caller, const char *name, const json_t *sizes, json_t **ret,
                          Error *err) {
    json_auto_t *row = NULL, *ids = json_array();
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    TRY(templates_find(caller->service, caller->tenant, name, &row, err));
    TRY(nodes_refresh(caller->service, err));
    ARRAY_FOR_EACH(node, &caller->service->nodes.list)
        if (node_is_ready(*node))
            json_array_append_new(ids, json_integer(as_integer((*node)->id)));
    if (json_array_size(ids) == 0)
        return fail(err, ERR_HOST_FULL, "no node of the fleet is ready; see `airlock node ls`");

    _node_call_ NodeCall call = {caller, "warm_template",
                                 json_pack("{ss, sO*}", "name", name, "sizes", sizes)};
    node_call_add_template(&call, row);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        _fleet_node_ FleetNode *node = NULL;
        TRY(nodes_get(caller->service, (uint64_t)json_integer_value(json_array_get(ids, i)), &node, err));
        TRY(node_call(node, &call, err));
    }
    *ret = node_call_result(&call, "result");
    return 0;
}
