/* A snapshot is a template that was saved from a sandbox, and it is removed as any template is. */
#include "api/e2b/e2b.h"
#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "template/catalogue.h"

static json_t *describe(const Template *template) {
    const char *tag = template->label.tag;
    json_auto_t *id = json_sprintf("%s:%s", template->label.name, streq(tag, DEFAULT_TAG) ? "default" : tag);
    return json_pack("{sO, s[O], ss}", "snapshotID", id, "names", id, "createdAt",
                     json_text(template->settings, "created"));
}

int e2b_create_snapshot(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _template_ Template template = TEMPLATE_CLOSED;
    const char *theirs = "";
    int with_memory = true;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("name", "memory"), err));
    TRY(json_extract(request->json, err, "{s?s, s?b}", "name", &theirs, "memory", &with_memory));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    _free_ char *name = *theirs ? e2b_template_name(theirs) : xasprintf("snapshot-%s", random_hex(8).text);
    TRY(catalogue_save(sandbox, NULL, with_memory, name, err));
    TRY(template_open(request->caller.tenant, name, &template, err));
    return respond(request, 201, describe(&template));
}

/* A name with no tag stands for all of its tags. */
static bool is_wanted(const Request *request, const Template *template) {
    _buf_ Buf sandbox = {}, theirs = {};
    TemplateName wanted;
    if (!template_is_saved(template) || (url_query_get(request->head.target, STR("sandboxID"), &sandbox) &&
                                         !streq(buf_cstr(&sandbox), json_text(template->settings, "origin"))))
        return false;
    if (!url_query_get(request->head.target, STR("name"), &theirs))
        return true;
    _free_ char *name = e2b_template_name(buf_cstr(&theirs));
    return template_name_parse(name, &wanted, NULL) == 0 && streq(wanted.name, template->label.name) &&
           (!str_has(buf_str(&theirs), ':') || streq(wanted.tag, template->label.tag));
}

int e2b_list_snapshots(Request *request, Error *err) {
    _strv_ Strv names = {};
    json_t *list = json_array();
    template_list_names(request->caller.tenant, &names);
    for (size_t i = 0; i < names.count; i++) {
        _template_ Template template = TEMPLATE_CLOSED;
        if (template_open(request->caller.tenant, names.items[i], &template, NULL) == 0 &&
            is_wanted(request, &template))
            json_array_append_new(list, describe(&template));
    }
    return e2b_respond_page(request, list, "createdAt", "snapshotID", true, err);
}
