#include "template/devcontainer/settings.h"

#include "base/alloc.h"

/* A path that no checkout has, for a source that the host's variables or its home would have decided. */
#define UNKNOWN_SOURCE "/~"

enum {
    MAX_MOUNTS = 256
};

static bool is_text(const json_t *value) {
    return json_is_string(value);
}

static bool is_object(const json_t *value) {
    return json_is_object(value);
}

static bool is_list(const json_t *value) {
    return json_is_array(value);
}

static bool is_texts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool is_text_or_texts(const json_t *value) {
    return is_text(value) || is_texts(value);
}

static bool is_command(const json_t *value) {
    const char *name;
    const json_t *each;
    json_object_foreach((json_t *)value, name, each)
        if (!is_text_or_texts(each))
            return false;
    return json_is_object(value) || is_text_or_texts(value);
}

static const struct {
    bool (*fits)(const json_t *value);
    const char *description;
    const char *keys[10];
} types[] = {
    {is_text,
     "a string",
     {"image", "dockerFile", "context", "service", "workspaceFolder", "containerUser", "remoteUser",
      "userEnvProbe", "entrypoint"}},
    {is_object,
     "an object",
     {"build", "features", "containerEnv", "remoteEnv", "hostRequirements", "options", "dependsOn"}},
    {is_list, "a list", {"mounts"}},
    {is_texts,
     "a list of strings",
     {"runArgs", "runServices", "overrideFeatureInstallOrder", "installsAfter", "legacyIds"}},
    {is_text_or_texts, "a string, or a list of strings", {"dockerComposeFile"}},
    {is_command,
     "a string, a list of strings, or an object of those",
     {"onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand"}},
};

/* Others, such as "privileged" and "capAdd", ask for nothing that root in a guest lacks. */
static const struct {
    const char *key, *why;
} left_out[] = {
    {"initializeCommand", "as it would run on the host"},
    {"postAttachCommand", "as it is for an editor that attaches"},
    {"customizations", "as they are for editors"},
    {"extensions", "as they are for editors"},
    {"settings", "as they are for editors"},
    {"forwardPorts", "as a template opens no port; use `airlock port`"},
    {"appPort", "as a template opens no port; use `airlock port`"},
    {"secrets", "as a template holds none; give each sandbox its --secret"},
};

static bool is_empty(const json_t *value) {
    return json_array_size(value) + json_object_size(value) + json_string_length(value) == 0 &&
           !json_is_number(value);
}

int settings_check(const Project *checkout, json_t *settings, Error *err) {
    FOR_EACH(type, types)
        for (const char *const *key = type->keys; *key; key++) {
            const json_t *value = json_object_get(settings, *key);
            if (json_is_null(value))
                json_object_del(settings, *key);
            else if (value && !type->fits(value))
                return fail(err, -EINVAL, "\"%s\" has the wrong type; make it %s", *key, type->description);
        }
    FOR_EACH(property, left_out) {
        if (!is_empty(json_object_get(settings, property->key)))
            checkout_warn(checkout, "left out \"%s\", %s", property->key, property->why);
        json_object_del(settings, property->key);
    }
    return 0;
}

static json_t *mount_from_fields(Str text) {
    json_t *mount = json_object();
    for (Str field, key, value; str_next(&text, ',', &field);) {
        field = str_trim(field);
        if (str_strip_prefix(&field, STR("\"")))
            str_strip_suffix(&field, STR("\""));
        str_cut(field, '=', &key, &value);
        if (str_equal(key, STR("src")))
            key = STR("source");
        if (str_equal(key, STR("dst")) || str_equal(key, STR("destination")))
            key = STR("target");
        json_object_setn_new(mount, key.ptr, key.len, json_lossy(value));
    }
    return mount;
}

json_t *mount_from_volume(Str text) {
    Str source, target, options;
    if (!str_cut(text, ':', &source, &target))
        return json_pack("{so}", "target", json_lossy(text));
    str_cut(target, ':', &target, &options);
    bool is_bind = source.len == 0 || strchr("/.~", source.ptr[0]);
    return json_pack("{ss, so, so}", "type", is_bind ? "bind" : "volume", "source", json_lossy(source),
                     "target", json_lossy(target));
}

int mounts_add(json_t *mounts, const char *folder, const json_t *mount, Error *err) {
    json_auto_t *fields =
        json_is_string(mount) ? mount_from_fields(json_str(mount)) : json_incref((json_t *)mount);
    const char *source = json_text(fields, "source");
    if (json_object_size(mounts) == MAX_MOUNTS)
        return fail(err, -E2BIG, "there are more than %d mounts; use fewer", MAX_MOUNTS);
    /* A target can be empty for want of the host's variable, which has had its warning. */
    if (!*json_text(fields, "target"))
        return json_object_get(fields, "source") || json_object_get(fields, "target")
                   ? 0
                   : fail(err, -EINVAL, "a mount has no target; write it like source=cache,target=/cache");

    _free_ char *target = path_resolve("/", json_text(fields, "target")),
                *path = path_resolve(folder, *source && *source != '~' ? source : UNKNOWN_SOURCE);
    json_object_set_new(mounts, target,
                        streq(json_text(fields, "type"), "bind") ? json_string(path) : json_true());
    return 0;
}

/* If the word at `*index` is this option, gives its value and moves to the last word that it takes. */
static bool take_option(const json_t *words, size_t *index, const char *name, char letter, Str *ret) {
    Str word = json_str(json_array_get(words, *index));
    bool is_short = letter && str_strip_prefix(&word, (Str){(char[]){'-', letter}, 2});
    if (!is_short && !(str_strip_prefix(&word, STR("--")) && str_strip_prefix(&word, str_from(name))))
        return false;
    *ret = word.len == 0 ? json_str(json_array_get(words, ++*index)) : word;
    return word.len == 0 || str_strip_prefix(ret, STR("=")) || is_short;
}

static bool is_needless(const json_t *words, size_t *index) {
    Str word = json_str(json_array_get(words, *index)), value;
    return str_equal(word, STR("--privileged")) || str_equal(word, STR("--init")) ||
           str_equal(word, STR("--rm")) || take_option(words, index, "cap-add", 0, &value) ||
           take_option(words, index, "security-opt", 0, &value) ||
           take_option(words, index, "name", 0, &value);
}

int settings_from_run_args(const Substitution *with, const json_t *arguments, json_t **ret, Error *err) {
    const Interpolation given = {with->checkout, with->given, true};
    json_auto_t *settings = json_pack("{s{}, s[]}", "containerEnv", "mounts");
    json_t *env = json_object_get(settings, "containerEnv"), *mounts = json_object_get(settings, "mounts");
    _buf_ Buf others = {};
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        Str value, name, rest;
        if (take_option(arguments, &i, "env-file", 0, &value)) {
            _free_ char *relative = str_dup(value), *path = path_resolve(with->checkout->path, relative);
            TRY(env_file_read(&given, path, true, env, err));
        } else if (take_option(arguments, &i, "env", 'e', &value)) {
            _free_ char *fallback = xasprintf("$%.*s", STR_ARG(value));
            if (!str_cut(value, '=', &name, &rest))
                TRY(interpolate_into(&given, str_from(fallback), env, name, err));
            else if (name.len > 0 && rest.len > 0)
                json_object_setn_new(env, name.ptr, name.len, json_lossy(rest));
        } else if (take_option(arguments, &i, "user", 'u', &value)) {
            json_object_set_new(settings, "containerUser", json_lossy(value));
        } else if (take_option(arguments, &i, "volume", 'v', &value)) {
            json_array_append_new(mounts, mount_from_volume(value));
        } else if (take_option(arguments, &i, "mount", 0, &value)) {
            json_array_append_new(mounts, mount_from_fields(value));
        } else if (!is_needless(arguments, &i)) {
            buf_printf(&others, " %.100s", json_string_value(json_array_get(arguments, i)));
        }
    }
    if (buf_len(&others) > 0)
        checkout_warn(with->checkout, "left out these \"runArgs\", as they are for Docker:%.500s",
                      buf_cstr(&others));
    *ret = TAKE(settings);
    return 0;
}
