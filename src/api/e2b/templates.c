#include "api/e2b/templates.h"

#include <stdio.h>

#include "api/e2b/conventions.h"
#include "api/e2b/sandboxes.h"
#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "service/templates.h"

#define THEIR_DEFAULT_TAG "default"

enum {
    MAX_TAGS = 64
};

Uuid uuid_from_hex(const char *hex) {
    Uuid uuid;
    snprintf(uuid.text, sizeof(uuid.text), "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16,
             hex + 20);
    return uuid;
}

static const char *their_tag(const char *ours) {
    return streq(ours, DEFAULT_TAG) ? THEIR_DEFAULT_TAG : ours;
}

json_t *e2b_describe_tags(const json_t *ours) {
    json_t *theirs = json_array();
    for (size_t i = 0; i < json_array_size(ours); i++)
        json_array_append_new(theirs, json_string(their_tag(json_string_value(json_array_get(ours, i)))));
    return theirs;
}

static int read_tags(const Request *request, const char *name, Strv *names, Error *err) {
    _strv_ Strv tags = {};
    TRY(json_to_strv(json_object_get(request->json, "tags"), "tags", MAX_TAGS, &tags, err));
    for (size_t i = 0; i < tags.count; i++)
        strv_addf(names, "%s:%s", name,
                  streq(tags.items[i], THEIR_DEFAULT_TAG) ? DEFAULT_TAG : tags.items[i]);
    return 0;
}

int e2b_parse_tags(const Request *request, const char *name, json_t *ours, Error *err) {
    _strv_ Strv names = {};
    TRY(read_tags(request, name, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        TemplateName label;
        TRY(service_check_template_name(&request->caller, names.items[i], &label, err));
        json_array_append_new(ours, json_string(label.tag));
    }
    return 0;
}

/* Gives an object from each template's name to the descriptions of its tags, with the default tag first. */
static int read_catalogue(const Caller *caller, json_t **ret, Error *err) {
    _strv_ Strv names = {};
    TRY(service_list_templates(caller, &names, err));
    json_t *catalogue = json_object();
    for (size_t i = 0; i < names.count; i++) {
        _template_info_ TemplateInfo template = {};
        if (service_get_template(caller, names.items[i], &template, NULL) < 0)
            continue;
        json_object_update_missing_new(catalogue, json_pack("{s[]}", template.label.name));
        json_t *tags = json_object_get(catalogue, template.label.name);
        json_array_insert(tags, streq(template.label.tag, DEFAULT_TAG) ? 0 : json_array_size(tags),
                          template.description);
    }
    *ret = catalogue;
    return 0;
}

/* Gives the descriptions of all tags of the template that the path names, or of the one tag that it names. */
static int find_tags(const Request *request, json_t **ret, Error *err) {
    const char *theirs = request_id(request);
    _free_ char *name = e2b_template_name(theirs);
    _template_info_ TemplateInfo template = {};
    json_auto_t *catalogue = NULL;
    TRY(strchr(theirs, ':') ? 0 : read_catalogue(&request->caller, &catalogue, err));
    if ((*ret = json_incref(json_object_get(catalogue, name))))
        return 0;
    TRY(service_get_template(&request->caller, name, &template, err));
    *ret = json_pack("[O]", template.description);
    return 0;
}

/* A template does not record which build made it, so the id is derived from the template's digest. */
static json_t *build_id(const json_t *tag) {
    return json_string(uuid_from_hex(sha256(str_from(json_text(tag, "digest"))).hex).text);
}

static json_int_t megabytes(const json_t *tag, const char *key) {
    return json_integer_value(json_object_get(tag, key)) / (json_int_t)MIB;
}

static json_t *describe_build(const json_t *tag) {
    const char *created = json_text(tag, "created");
    return json_pack("{so, ss, ss, ss, sO, sI, sI, ss}", "buildID", build_id(tag), "status", "ready",
                     "createdAt", created, "updatedAt", created, "cpuCount", json_object_get(tag, "cpus"),
                     "memoryMB", megabytes(tag, "memory"), "diskSizeMB", megabytes(tag, "disk"),
                     "envdVersion", ENVD_VERSION);
}

/* Clients require the two counts, which Airlock does not keep. */
static json_t *describe(const json_t *tags) {
    const json_t *first = json_array_get(tags, 0);
    const char *name = json_text(first, "name");
    json_t *description = describe_build(first), *is_common = json_object_get(first, "common");
    if (streq(json_text(first, "tag"), DEFAULT_TAG))
        json_object_set_new(description, "defaultBuild", describe_build(first));
    json_object_update_new(description,
                           json_pack("{ss, s[s], s[s], sO, sO, ss, sn, sn, si, si}", "templateID", name,
                                     "names", name, "aliases", name, "public", is_common, "isDefault",
                                     is_common, "buildStatus", "ready", "createdBy", "lastSpawnedAt",
                                     "spawnCount", 0, "buildCount", 0));
    return description;
}

/* Only the /v2 route is paginated. */
int e2b_list_templates(Request *request, Error *err) {
    json_auto_t *catalogue = NULL;
    TRY(read_catalogue(&request->caller, &catalogue, err));
    json_t *list = json_array(), *tags;
    const char *name;
    json_object_foreach(catalogue, name, tags)
        if (!json_is_true(json_object_get(json_array_get(tags, 0), "saved")))
            json_array_append_new(list, describe(tags));
    return str_equal(str_head(request->head.target, 4), STR("/v2/"))
               ? e2b_respond_page(request, list, "createdAt", "templateID", true, err)
               : respond(request, 200, list);
}

int e2b_get_template(Request *request, Error *err) {
    json_auto_t *tags = NULL;
    TRY(find_tags(request, &tags, err));
    return respond(request, 200, describe(tags));
}

int e2b_publish_template(Request *request, Error *err) {
    json_auto_t *tags = NULL;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("public"), err));
    TRY(find_tags(request, &tags, err));
    const json_t *first = json_array_get(tags, 0), *wanted = json_object_get(request->json, "public");
    if (wanted && !json_equal(wanted, json_object_get(first, "common")))
        return fail(
            err, -EOPNOTSUPP,
            "Airlock does not support publishing: a tenant's templates are its own, and the stock ones "
            "everybody's; build it in each tenant");
    return respond(request, 200, json_pack("{s[s]}", "names", json_text(first, "name")));
}

int e2b_remove_template(Request *request, Error *err) {
    json_auto_t *tags = NULL;
    TRY(find_tags(request, &tags, err));
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const json_t *tag = json_array_get(tags, i);
        _free_ char *name = xasprintf("%s:%s", json_text(tag, "name"), json_text(tag, "tag"));
        TRY(service_remove_template(&request->caller, name, err));
    }
    return 0;
}

int e2b_list_tags(Request *request, Error *err) {
    json_auto_t *tags = NULL;
    TRY(find_tags(request, &tags, err));
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const json_t *tag = json_array_get(tags, i);
        json_array_append_new(list,
                              json_pack("{ss, so, ss}", "tag", their_tag(json_text(tag, "tag")), "buildID",
                                        build_id(tag), "createdAt", json_text(tag, "created")));
    }
    return respond(request, 200, list);
}

int e2b_assign_tags(Request *request, Error *err) {
    _free_ char *source = e2b_template_name(json_text(request->json, "target"));
    _template_info_ TemplateInfo template = {};
    json_auto_t *tags = json_array();
    TRY(service_get_template(&request->caller, source, &template, err));
    TRY(e2b_parse_tags(request, template.label.name, tags, err));
    for (size_t i = 0; i < json_array_size(tags); i++) {
        _free_ char *name =
            xasprintf("%s:%s", template.label.name, json_string_value(json_array_get(tags, i)));
        TRY(service_tag_template(&request->caller, source, name, err));
    }
    return respond(
        request, 201,
        json_pack("{so, so}", "buildID", build_id(template.description), "tags", e2b_describe_tags(tags)));
}

/* If one of the tags does not exist, none is removed. */
int e2b_remove_tags(Request *request, Error *err) {
    _free_ char *name = e2b_template_name(json_text(request->json, "name"));
    _strv_ Strv names = {};
    TRY(read_tags(request, name, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        _template_info_ TemplateInfo template = {};
        TRY(service_get_template(&request->caller, names.items[i], &template, err));
    }
    for (size_t i = 0; i < names.count; i++)
        TRY(service_remove_template(&request->caller, names.items[i], err));
    return 0;
}

static json_t *describe_snapshot(const TemplateInfo *template) {
    json_auto_t *id = json_sprintf("%s:%s", template->label.name, their_tag(template->label.tag));
    return json_pack("{sO, s[O], ss}", "snapshotID", id, "names", id, "createdAt",
                     json_text(template->description, "created"));
}

int e2b_create_snapshot(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    _template_info_ TemplateInfo template = {};
    const char *theirs = "";
    int with_memory = true;
    TRY(e2b_check_fields(request->json, E2B_FIELDS("name", "memory"), err));
    TRY(json_extract(request->json, err, "{s?s, s?b}", "name", &theirs, "memory", &with_memory));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    _free_ char *name = *theirs ? e2b_template_name(theirs) : xasprintf("snapshot-%s", random_hex(8).text);
    TRY(service_save_template(&request->caller, sandbox.id, NULL, with_memory, name, err));
    TRY(service_get_template(&request->caller, name, &template, err));
    return respond(request, 201, describe_snapshot(&template));
}

/* A name with no tag stands for all of its tags. */
static bool is_selected_snapshot(const Request *request, const TemplateInfo *template) {
    _buf_ Buf sandbox = {}, theirs = {};
    TemplateName wanted;
    if (!template->is_saved || (url_query_get(request->head.target, STR("sandboxID"), &sandbox) &&
                                !streq(buf_cstr(&sandbox), template->origin)))
        return false;
    if (!url_query_get(request->head.target, STR("name"), &theirs))
        return true;
    _free_ char *name = e2b_template_name(buf_cstr(&theirs));
    return template_name_parse(name, &wanted, NULL) == 0 && streq(wanted.name, template->label.name) &&
           (!str_has(buf_str(&theirs), ':') || streq(wanted.tag, template->label.tag));
}

int e2b_list_snapshots(Request *request, Error *err) {
    _strv_ Strv names = {};
    TRY(service_list_templates(&request->caller, &names, err));
    json_t *list = json_array();
    for (size_t i = 0; i < names.count; i++) {
        _template_info_ TemplateInfo template = {};
        if (service_get_template(&request->caller, names.items[i], &template, NULL) == 0 &&
            is_selected_snapshot(request, &template))
            json_array_append_new(list, describe_snapshot(&template));
    }
    return e2b_respond_page(request, list, "createdAt", "snapshotID", true, err);
}
