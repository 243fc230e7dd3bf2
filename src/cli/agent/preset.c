#include "cli/agent/preset.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/sudo.h"
#include "base/text.h"
#include "config/yaml.h"
#include "image/stock.h"
#include "secret/secret.h"

#define EXTENSION ".yaml"
#define HOST_FOLDER "/etc/airlock/agents"

/* The files of agents/, from scripts/embed-templates. */
extern const StockFile agent_files[];

static void list_folders(Strv *folders) {
    const char *config = sudo_caller() ? NULL : getenv_nonempty("XDG_CONFIG_HOME");
    _free_ char *home = caller_home();
    if (config && *config == '/')
        strv_addf(folders, "%s/airlock/agents", config);
    else if (home)
        strv_addf(folders, "%s/.config/airlock/agents", home);
    STRV_ADD(folders, HOST_FOLDER);
}

static int no_such_preset(const char *name, const Strv *folders, Error *err) {
    _strv_ Strv files = {};
    _buf_ Buf names = {};
    for (const StockFile *file = agent_files; file->path; file++)
        STRV_ADD(&files, file->path);
    FOR_EACH_OF(folder, folders->items, folders->count) {
        _strv_ Strv found = {};
        list_folder(AT_FDCWD, *folder, &found);
        FOR_EACH_OF(file, found.items, found.count)
            if (!strv_contains(&files, *file))
                STRV_ADD(&files, *file);
    }
    FOR_EACH_OF(file, files.items, files.count) {
        Str known = str_from(*file);
        if (str_strip_suffix(&known, STR(EXTENSION)))
            buf_printf(&names, "%s%.*s", buf_len(&names) ? ", " : "", STR_ARG(known));
    }
    return fail(err, -ENOENT, "there is no agent \"%.50s\"; name one of %.300s, or add a preset to %s", name,
                buf_cstr(&names), folders->items[0]);
}

int agent_preset_read(const char *name, Buf *text, Error *err) {
    _strv_ Strv folders = {};
    _free_ char *file_name = xasprintf("%s" EXTENSION, name);
    list_folders(&folders);
    if (!str_is_word(str_from(name), "-_") || !is_alnum(*name) || strlen(name) > PRESET_MAX_NAME)
        return no_such_preset(name, &folders, err);

    FOR_EACH_OF(folder, folders.items, folders.count) {
        _free_ char *path = xasprintf("%s/%s", *folder, file_name);
        int r = path_exists(path) ? text_read_file(path, PRESET_MAX_SIZE, text, err) : -ENOENT;
        if (r != -ENOENT)
            return r < 0 ? fail_context(err, r, "cannot read %s", path) : 0;
    }
    for (const StockFile *file = agent_files; file->path; file++) {
        if (streq(file->path, file_name)) {
            buf_append(text, file->content);
            return 0;
        }
    }
    return no_such_preset(name, &folders, err);
}

typedef struct Key Key;

/* What a key's value is made into. */
typedef int (*Taker)(const Key *key, YamlNode node, json_t **ret, Error *err);

struct Key {
    const char *name;
    Taker take;
    bool is_list, is_required;
    const Key *keys; /* of a mapping; it ends with an empty entry */
};

typedef struct {
    const Key *key;
    json_t *container;
} Filling;

static int take_text(const Key *key, YamlNode node, json_t **ret, Error *err) {
    Str text = yaml_text(node);
    if (node.node->type != YAML_SCALAR_NODE || str_has(text, '\0'))
        return yaml_fail(node, err, "`%s` takes text here; check the colons and the indentation", key->name);
    *ret = json_lossy(text);
    return 0;
}

static int take_destination(const Key *key, YamlNode node, json_t **ret, Error *err) {
    TRY(yaml_place(node, destination_parse(yaml_text(node), &(Destination){}, err), err));
    return take_text(key, node, ret, err);
}

/* The server checks it, as it does any rule. */
static int take_rule(const Key *key, YamlNode node, json_t **ret, Error *err) {
    if (node.node->type != YAML_MAPPING_NODE)
        return take_text(key, node, ret, err);
    *ret = yaml_to_json(node);
    return *ret ? 0 : yaml_fail(node, err, "this rule repeats a key; give each once");
}

static int add_variable(void *target, YamlNode name, YamlNode value, Error *err) {
    const Filling *filling = target;
    Str text = yaml_text(name);
    json_t *taken;
    if (!str_is_word(text, "_"))
        return yaml_fail(name, err, "that cannot name a variable; use letters, digits and underscores");
    TRY(take_text(filling->key, value, &taken, err));
    return json_object_setn_new(filling->container, text.ptr, text.len, taken);
}

static int take_variables(const Key *key, YamlNode node, json_t **ret, Error *err) {
    json_auto_t *variables = json_object();
    TRY(yaml_each_pair(node, add_variable, &(Filling){key, variables}, err));
    *ret = TAKE(variables);
    return 0;
}

static int add_item(void *target, YamlNode node, Error *err) {
    const Filling *filling = target;
    json_t *item;
    TRY(filling->key->take(filling->key, node, &item, err));
    return json_array_append_new(filling->container, item);
}

static int add_member(void *target, YamlNode name, YamlNode value, Error *err) {
    const Filling *filling = target;
    const Key *key = filling->key->keys;
    _buf_ Buf known = {};
    for (; key->name && !str_equal(yaml_text(name), str_from(key->name)); key++)
        buf_printf(&known, "%s%s", buf_len(&known) ? ", " : "", key->name);
    if (!key->name)
        return yaml_fail(name, err, "there is no key \"%.*s\" here; use %s", STR_ARG(yaml_text(name)),
                         buf_cstr(&known));

    json_auto_t *taken = key->is_list ? json_array() : NULL;
    TRY(key->is_list ? yaml_each_item(value, add_item, &(Filling){key, taken}, err)
                     : key->take(key, value, &taken, err));
    return json_object_set(filling->container, key->name, taken);
}

static int take_mapping(const Key *key, YamlNode node, json_t **ret, Error *err) {
    json_auto_t *object = json_object();
    TRY(yaml_each_pair(node, add_member, &(Filling){key, object}, err));
    for (const Key *each = key->keys; each->name; each++) {
        const json_t *value = json_object_get(object, each->name);
        if (each->is_required && json_array_size(value) == 0 && json_str(value).len == 0)
            return yaml_fail(node, err, "`%s` is missing or empty; add it", each->name);
    }
    *ret = TAKE(object);
    return 0;
}

static int take_sign_in(const Key *key, YamlNode node, json_t **ret, Error *err) {
    json_auto_t *sign_in = NULL;
    TRY(take_mapping(key, node, &sign_in, err));
    Str name = json_str(json_object_get(sign_in, "name"));
    bool has_file = json_array_size(json_object_get(sign_in, "file")) > 0;
    if (!str_is_word(name, "-_") || name.len > PRESET_MAX_NAME)
        return yaml_fail(node, err, "a sign-in's `name` takes up to %d letters, digits and hyphens",
                         PRESET_MAX_NAME);
    if (has_file == (*json_text(sign_in, "variable") != '\0') ||
        has_file != (*json_text(sign_in, "field") != '\0'))
        return yaml_fail(node, err, "a sign-in takes either `variable`, or `file` and `field`");
    *ret = TAKE(sign_in);
    return 0;
}

static const Key oauth_keys[] = {
    {"url", take_text, .is_required = true},
    {"client", take_text, .is_required = true},
    {},
};

static const Key sign_in_keys[] = {
    {"name", take_text, .is_required = true},
    {"help", take_text},
    {"variable", take_text},
    {"url_variable", take_text},
    {"file", take_text, .is_list = true},
    {"field", take_text},
    {"expires", take_text},
    {"share", take_variables},
    {"oauth", take_mapping, .keys = oauth_keys},
    {"to", take_destination, .is_list = true, .is_required = true},
    {"allow", take_rule, .is_list = true, .is_required = true},
    {"env", take_variables},
    {"prepare", take_text},
    {},
};

static const Key preset_keys[] = {
    {"install", take_text},
    {"memory", take_text},
    {"command", take_text, .is_list = true, .is_required = true},
    {"allow", take_rule, .is_list = true},
    {"env", take_variables},
    {"pass", take_text, .is_list = true},
    {"prepare", take_text},
    {"sign_in", take_sign_in, .is_list = true, .keys = sign_in_keys},
    {},
};

static int take_preset(void *ret, YamlNode node, Error *err) {
    return take_mapping(&(Key){.keys = preset_keys}, node, ret, err);
}

int agent_preset_parse(Str text, json_t **ret, Error *err) {
    json_auto_t *preset = NULL;
    TRY(yaml_parse(text, take_preset, &preset, err));
    if (!preset)
        return fail(err, -EINVAL, "it is empty; give it at least a `command`");
    *ret = TAKE(preset);
    return 0;
}
