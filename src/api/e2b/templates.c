/* The catalogue. Here each tag is a template of its own; there a template is all the tags of one name. */
#include "api/e2b/templates.h"

#include "api/e2b/build_job.h"
#include "api/e2b/e2b.h"
#include "base/alloc.h"
#include "template/catalogue.h"

#define THEIR_DEFAULT_TAG "default"

enum {
    MAX_TAGS = 64
};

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

int e2b_take_tags(const Request *request, const char *name, json_t *ours, Error *err) {
    _strv_ Strv names = {};
    TRY(read_tags(request, name, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        TemplateName label;
        TRY(catalogue_check(request->caller.tenant, names.items[i], &label, err));
        json_array_append_new(ours, json_string(label.tag));
    }
    return 0;
}

/* By name, lists of descriptions: the default tag's first. */
static json_t *read_catalogue(const char *tenant) {
    _strv_ Strv names = {};
    json_t *catalogue = json_object();
    template_list_names(tenant, &names);
    for (size_t i = 0; i < names.count; i++) {
        _template_ Template template = TEMPLATE_CLOSED;
        if (template_open(tenant, names.items[i], &template, NULL) < 0)
            continue;
        json_object_update_missing_new(catalogue, json_pack("{s[]}", template.label.name));
        json_t *tags = json_object_get(catalogue, template.label.name);
        json_array_insert_new(tags, streq(template.label.tag, DEFAULT_TAG) ? 0 : json_array_size(tags),
                              template_describe(&template));
    }
    return catalogue;
}

/* The descriptions of the template that the path names: all, unless it names a tag too. */
static int find_tags(const Request *request, json_t **ret, Error *err) {
    const char *theirs = request->parameters.items[0], *tenant = request->caller.tenant;
    _free_ char *name = e2b_template_name(theirs);
    _template_ Template template = TEMPLATE_CLOSED;
    json_auto_t *catalogue = strchr(theirs, ':') ? NULL : read_catalogue(tenant);
    if ((*ret = json_incref(json_object_get(catalogue, name))))
        return 0;
    TRY(template_open(tenant, name, &template, err));
    *ret = json_pack("[o]", template_describe(&template));
    return 0;
}

/* A template does not remember its build, so its content stands for that. */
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

/* Clients insist on counts, which nobody keeps here. */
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

/* The older route has no pages. */
int e2b_list_templates(Request *request, Error *err) {
    json_auto_t *catalogue = read_catalogue(request->caller.tenant);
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
        TRY(catalogue_remove(request->caller.tenant, name, err));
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
    const char *tenant = request->caller.tenant;
    _free_ char *source = e2b_template_name(json_text(request->json, "target"));
    _template_ Template template = TEMPLATE_CLOSED;
    json_auto_t *tags = json_array();
    TRY(template_open(tenant, source, &template, err));
    TRY(e2b_take_tags(request, template.label.name, tags, err));
    for (size_t i = 0; i < json_array_size(tags); i++) {
        _free_ char *name =
            xasprintf("%s:%s", template.label.name, json_string_value(json_array_get(tags, i)));
        TRY(catalogue_tag(tenant, source, name, err));
    }
    return respond(
        request, 201,
        json_pack("{so, so}", "buildID", build_id(template.settings), "tags", e2b_describe_tags(tags)));
}

/* Either all of them exist, or none is removed. */
int e2b_remove_tags(Request *request, Error *err) {
    _free_ char *name = e2b_template_name(json_text(request->json, "name"));
    _strv_ Strv names = {};
    TRY(read_tags(request, name, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        _template_ Template template = TEMPLATE_CLOSED;
        TRY(template_open(request->caller.tenant, names.items[i], &template, err));
    }
    for (size_t i = 0; i < names.count; i++)
        TRY(catalogue_remove(request->caller.tenant, names.items[i], err));
    return 0;
}
