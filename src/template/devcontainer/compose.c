#include "template/devcontainer/compose.h"

#include "base/alloc.h"
#include "config/yaml.h"
#include "template/devcontainer/jsonc.h"
#include "template/devcontainer/settings.h"

enum {
    SERVICE_DEPTH = 2, /* below the root and "services" */
    MAX_EXTENDS = 16,
    MAX_FILES = 32, /* Compose files, and env files */
};

static bool is_plain(YamlNode node, const char *text) {
    return node.node->type == YAML_SCALAR_NODE && node.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           str_equal_nocase(yaml_text(node), str_from(text));
}

static bool has_tag(YamlNode node, const char *tag) {
    return node.node->tag && streq((const char *)node.node->tag, tag);
}

static YamlNode node_at(YamlNode parent, int index) {
    return (YamlNode){parent.document, yaml_document_get_node(parent.document, index)};
}

static json_t *convert(YamlNode node, unsigned depth);

/* A mapping's own keys win over those under <<, and there an earlier mapping wins. */
static void merge_missing(json_t *object, YamlNode merged, unsigned depth) {
    json_auto_t *value = convert(merged, depth), *list = json_as_list(value);
    for (size_t i = 0; i < json_array_size(list); i++)
        json_object_update_missing(object, json_array_get(list, i));
}

/* yaml_to_json() will not do: it makes 3.1 of the version 3.10, and takes http_proxy for HTTP_PROXY. */
static json_t *convert(YamlNode node, unsigned depth) {
    if (node.node->type == YAML_SCALAR_NODE)
        return is_plain(node, "") || is_plain(node, "~") || is_plain(node, "null")
                   ? json_null()
                   : json_lossy(yaml_text(node));
    if (node.node->type == YAML_SEQUENCE_NODE) {
        json_t *list = json_array();
        for (int *item = node.node->data.sequence.items.start; item < node.node->data.sequence.items.top;
             item++)
            json_array_append_new(list, convert(node_at(node, *item), depth + 1));
        return list;
    }
    json_t *object = json_object();
    for (const yaml_node_pair_t *pair = node.node->data.mapping.pairs.start;
         pair < node.node->data.mapping.pairs.top; pair++) {
        YamlNode key = node_at(node, pair->key), value = node_at(node, pair->value);
        _free_ char *marker = xasprintf("!%.*s", (int)yaml_text(key).len, yaml_text(key).ptr);
        if (is_plain(key, "<<"))
            merge_missing(object, value, depth);
        else if (!has_tag(value, "!reset"))
            json_object_set_new(object, marker + 1, convert(value, depth + 1));
        if (depth == SERVICE_DEPTH && (has_tag(value, "!reset") || has_tag(value, "!override")))
            json_object_set_new(object, marker, json_true());
    }
    return object;
}

static int take_document(void *ret, YamlNode root, Error *err) {
    *(json_t **)ret = convert(root, 0);
    return 0;
}

int compose_parse(Str text, json_t **ret, Error *err) {
    json_auto_t *document = NULL;
    TRY(yaml_parse_with_tags(text, take_document, &document, err));
    *ret = TAKE(document);
    return 0;
}

typedef struct {
    Interpolation variables;
    const char *folder; /* that paths are relative to */
} Scope;

static int take_text(const Scope *scope, const json_t *from, const char *key, json_t *to, Error *err) {
    const json_t *value = json_object_get(from, key);
    return json_is_string(value)
               ? interpolate_into(&scope->variables, json_str(value), to, str_from(key), err)
               : 0;
}

static int resolve_path(const Scope *scope, const json_t *text, char **ret, Error *err) {
    _buf_ Buf path = {};
    TRY(interpolate(&scope->variables, json_str(text), &path, err));
    *ret = path_resolve(scope->folder, buf_cstr(&path));
    return 0;
}

/* With no `value`, the variable of that name is passed on. */
static int take_pair(const Scope *scope, Str name, const Str *value, json_t *pairs, Error *err) {
    _free_ char *variable = xasprintf("$%.*s", STR_ARG(name));
    return name.len
               ? interpolate_into(&scope->variables, value ? *value : str_from(variable), pairs, name, err)
               : 0;
}

/* From a mapping, or a list of NAME=VALUE. */
static int take_pairs(const Scope *scope, const json_t *from, const char *key, json_t *to, Error *err) {
    json_t *given = json_object_get(from, key), *item;
    json_auto_t *pairs = json_object();
    const char *name;
    json_object_foreach(given, name, item) {
        Str value = json_str(item);
        TRY(take_pair(scope, str_from(name), json_is_null(item) ? NULL : &value, pairs, err));
    }
    for (size_t i = 0; i < json_array_size(given); i++) {
        Str before, value;
        bool has_value = str_cut(json_str(json_array_get(given, i)), '=', &before, &value);
        TRY(take_pair(scope, before, has_value ? &value : NULL, pairs, err));
    }
    return json_object_set(to, key, pairs);
}

static int take_build(const Scope *scope, const json_t *from, json_t *service, Error *err) {
    const json_t *given = json_object_get(from, "build");
    if (!json_is_string(given) && !json_is_object(given))
        return 0;
    const json_t *context = json_is_string(given) ? given : json_object_get(given, "context");
    json_auto_t *build = json_object();
    _free_ char *path = NULL;
    TRY(context ? resolve_path(scope, context, &path, err) : 0);
    json_object_set_new(build, "context", json_string(path));
    TRY(take_text(scope, given, "dockerfile", build, err));
    TRY(take_text(scope, given, "dockerfile_inline", build, err));
    TRY(take_text(scope, given, "target", build, err));
    TRY(take_pairs(scope, given, "args", build, err));
    return json_object_set(service, "build", build);
}

static int take_volume(const Scope *scope, const json_t *given, json_t *mounts, Error *err) {
    _buf_ Buf text = {};
    TRY(interpolate(&scope->variables, json_str(given), &text, err));
    json_auto_t *mount = json_is_object(given) ? json_object() : mount_from_volume(buf_str(&text));
    TRY(take_text(scope, given, "type", mount, err));
    TRY(take_text(scope, given, "source", mount, err));
    TRY(take_text(scope, given, "target", mount, err));
    return mounts_add(mounts, scope->folder, mount, err);
}

/* Makes a mapping of everything that Compose merges by key, so that merging is the same for all. "env_file"
 * maps each path to its entry. */
static int normalise(const Scope *scope, const json_t *from, json_t *service, Error *err) {
    json_auto_t *files = json_as_list(json_object_get(from, "env_file")), *env_files = json_object();
    json_auto_t *volumes = json_as_list(json_object_get(from, "volumes")), *mounts = json_object();
    TRY(take_text(scope, from, "image", service, err));
    TRY(take_text(scope, from, "user", service, err));
    TRY(take_pairs(scope, from, "environment", service, err));
    TRY(take_build(scope, from, service, err));
    for (size_t i = 0; i < json_array_size(volumes); i++)
        TRY(take_volume(scope, json_array_get(volumes, i), mounts, err));
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_t *entry = json_array_get(files, i);
        _free_ char *path = NULL;
        TRY(resolve_path(scope, json_object_get(entry, "path") ?: entry, &path, err));
        json_object_set(env_files, path, entry);
    }
    return json_object_update_new(service, json_pack("{sO, sO, sO*, sO*}", "volumes", mounts, "env_file",
                                                     env_files, "command", json_object_get(from, "command"),
                                                     "entrypoint", json_object_get(from, "entrypoint")));
}

static int read_file_at(const Scope *scope, const char *path, json_t **ret, Error *err) {
    const Project *checkout = scope->variables.checkout;
    _buf_ Buf text = {};
    TRY(project_read(checkout, path, &text, err));
    int r = compose_parse(buf_str(&text), ret, err);
    return r < 0 ? fail_context(err, r, "%.200s", project_label(checkout, path)) : 0;
}

static int merge_service(const Scope *scope, const json_t *document, const char *name, unsigned depth,
                         json_t *service, Error *err);

static int merge_extended(const Scope *scope, const json_t *document, const json_t *extends, unsigned depth,
                          json_t *service, Error *err) {
    const char *name = json_string_value(extends) ?: json_text(extends, "service");
    const json_t *file = json_object_get(extends, "file");
    _free_ char *path = NULL, *folder = NULL;
    json_auto_t *other = NULL;
    if (depth == MAX_EXTENDS)
        return fail(err, -ELOOP, "\"extends\" goes more than %d deep; check that it has no cycle",
                    MAX_EXTENDS);
    if (file) {
        TRY(resolve_path(scope, file, &path, err));
        TRY(read_file_at(scope, path, &other, err));
        folder = path_parent(path);
    }
    const Scope its_scope = {scope->variables, folder ?: scope->folder};
    return TRY(merge_service(&its_scope, file ? other : document, name, depth + 1, service, err))
               ? 0
               : fail(err, -ENOENT, "there is no service \"%.100s\" to extend; check its name", name);
}

/* Returns 1 if the document has that service. */
static int merge_service(const Scope *scope, const json_t *document, const char *name, unsigned depth,
                         json_t *service, Error *err) {
    json_t *given = json_object_get(json_object_get(document, "services"), name), *value;
    const json_t *extends = json_object_get(given, "extends");
    json_auto_t *own = json_object();
    const char *key;
    TRY(extends ? merge_extended(scope, document, extends, depth, service, err) : 0);
    TRY(normalise(scope, given, own, err));
    json_object_foreach(given, key, value)
        if (*key == '!')
            json_object_del(service, key + 1);
    json_object_update_recursive(service, own);
    return given != NULL;
}

/* The values of "environment" win over those of the files. */
static int read_env_files(const Scope *scope, json_t *service, Error *err) {
    json_auto_t *env = json_object();
    json_t *files = json_object_get(service, "env_file"), *entry;
    const char *path;
    if (json_object_size(files) > MAX_FILES)
        return fail(err, -E2BIG, "the service has more than %d env files; use fewer", MAX_FILES);
    json_object_foreach(files, path, entry)
        TRY(env_file_read(&scope->variables, path, streq(json_text(entry, "format"), "raw"), env, err));
    json_object_update(env, json_object_get(service, "environment"));
    return json_object_set(service, "environment", env);
}

/* The variables of the .env beside the first file, under those that the user gave. */
static int read_variables(const Scope *scope, json_t *known, Error *err) {
    const Interpolation *given = &scope->variables;
    _free_ char *path = path_resolve(scope->folder, ".env"), *located = NULL;
    if (project_locate(given->checkout, path, &located, NULL) != -ENOENT)
        TRY(env_file_read(given, path, false, known, err));
    json_object_update(known, (json_t *)given->known);
    return 0;
}

int compose_read_service(Project *checkout, const Strv *paths, const char *name, const json_t *given,
                         json_t **ret, Error *err) {
    if (paths->count == 0 || paths->count > MAX_FILES)
        return fail(err, -EINVAL, "\"dockerComposeFile\" must name 1 to %d files", MAX_FILES);
    _free_ char *folder = path_parent(paths->items[0]);
    json_auto_t *known = json_object(), *service = json_object(), *names = json_object();
    TRY(read_variables(&(Scope){{checkout, given, true}, folder}, known, err));

    const Scope scope = {{checkout, known, true}, folder};
    for (size_t i = 0; i < paths->count; i++) {
        json_auto_t *document = NULL;
        TRY(read_file_at(&scope, paths->items[i], &document, err));
        int r = merge_service(&scope, document, name, 0, service, err);
        if (r < 0)
            return fail_context(err, r, "%.200s", project_label(checkout, paths->items[i]));
        json_object_update(names, json_object_get(document, "services"));
    }
    if (json_object_del(names, name) < 0)
        return fail(err, -ENOENT,
                    "the Compose files have no service \"%.100s\"; check \"service\", and list in "
                    "\"dockerComposeFile\" any file that they include",
                    name);
    TRY(read_env_files(&scope, service, err));
    json_object_update_missing_new(json_object_get(service, "build"), json_pack("{ss}", "context", folder));
    json_object_set(service, "others", names);
    *ret = TAKE(service);
    return 0;
}
