#include "template/devcontainer/devcontainer.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "sandbox/spec.h"
#include "template/devcontainer/base_image.h"
#include "template/devcontainer/features.h"
#include "template/devcontainer/jsonc.h"
#include "template/devcontainer/scripts.h"
#include "template/devcontainer/settings.h"

#define CONFIG_NAME "devcontainer.json"

enum {
    MAX_SCRIPT = 128 * KIB - 1, /* what Linux allows one argument */
    MAX_LABEL_ENTRIES = 256,
};

typedef struct {
    const DevContainerOptions *options;
    const CompileOptions *compile;
    Project *checkout;
    DevUploads *uploads;
    json_t *definition;

    char *file, *folder; /* devcontainer.json, and where it is */
    char *workspace;     /* the working folder */
    char *checkout_copy; /* where the container has the checkout, if it does */
    Substitution variables;
    json_t *config;   /* with the variables that are known from the start replaced */
    json_t *service;  /* see base_image.h */
    json_t *features; /* see features.h */

    /* The settings of the image's label, the features, devcontainer.json and its runArgs, as they were
     * written. Each has the "id" of its origin. A later one overrides an earlier. */
    json_t *sources;
    json_t *container_user, *remote_user;
    Buf preparation; /* shell commands for root, once the copies are in place */
} Compiler;

static void compiler_free(Compiler *compiler) {
    free(compiler->file);
    free(compiler->folder);
    free(compiler->workspace);
    free(compiler->checkout_copy);
    json_decref(compiler->config);
    json_decref(compiler->service);
    json_decref(compiler->features);
    json_decref(compiler->sources);
    json_decref(compiler->container_user);
    json_decref(compiler->remote_user);
    buf_free(&compiler->preparation);
}

void devcontainer_free(DevContainer *container) {
    dev_uploads_free(&container->uploads);
    project_free(&container->checkout);
}

static bool checkout_has(const Project *checkout, const char *path) {
    _free_ char *located = NULL;
    return project_locate(checkout, path, &located, NULL) != -ENOENT;
}

static int find_named_config(const Project *checkout, const char *file, char **ret, Error *err) {
    _free_ char *real = realpath(file, NULL);
    const char *rest = real ? path_below(real, checkout->root) : NULL;
    if (!rest || !str_is_utf8(str_from(rest)))
        return fail(err, -ENOENT, "there is no %s within %s; give --file a " CONFIG_NAME " of that folder",
                    file, checkout->root);
    *ret = xasprintf("%s%s", checkout->path, rest);
    return 0;
}

/* A project with several has each in a folder of its own, below .devcontainer. */
static int find_config(const Project *checkout, char **ret, Error *err) {
    static const char *const usual[] = {".devcontainer/" CONFIG_NAME, "." CONFIG_NAME};
    FOR_EACH(name, usual) {
        _free_ char *path = path_resolve(checkout->path, *name);
        if (checkout_has(checkout, path)) {
            *ret = TAKE(path);
            return 0;
        }
    }
    _free_ char *folder = path_resolve(checkout->path, ".devcontainer"), *located = NULL;
    _strv_ Strv names = {}, found = {};
    if (project_locate(checkout, folder, &located, NULL) == 0)
        list_folder(AT_FDCWD, located, &names);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf("%s/%s/" CONFIG_NAME, folder, names.items[i]);
        if (str_is_utf8(str_from(path)) && checkout_has(checkout, path))
            STRV_ADD(&found, path);
    }
    if (found.count == 0)
        return fail(err, -ENOENT, "%s has no %s; name the project's own folder, or the file with --file",
                    checkout->root, usual[0]);
    if (found.count > 1)
        return fail(err, -EINVAL, "there are %zu dev containers; pick one, as in --file %s/%s", found.count,
                    checkout->root, project_label(checkout, found.items[0]));
    *ret = xstrdup(found.items[0]);
    return 0;
}

static int read_settings(const Project *checkout, const char *path, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    TRY(project_read(checkout, path, &text, err));
    int r = jsonc_parse(buf_str(&text), ret, err) ?: settings_check(checkout, *ret, err);
    return r < 0 ? fail_context(err, r, "%s", project_label(checkout, path)) : 0;
}

/* Gives devcontainer.json as it was written. Its working folder comes first, since the rest may refer to
 * that. */
static int read_config(Compiler *compiler, json_t **ret, Error *err) {
    Project *checkout = compiler->checkout;
    const char *named = compiler->options->file;
    json_auto_t *workspace = NULL;
    TRY(named ? find_named_config(checkout, named, &compiler->file, err)
              : find_config(checkout, &compiler->file, err));
    TRY(read_settings(checkout, compiler->file, ret, err));
    compiler->folder = path_parent(compiler->file);

    compiler->variables =
        (Substitution){checkout, compiler->compile->arguments, .local_folder = checkout->path};
    TRY(substitute(&compiler->variables, json_object_get(*ret, "workspaceFolder"), &workspace, err));
    const char *fallback = json_object_get(*ret, "dockerComposeFile") ? "/" : checkout->path;
    compiler->workspace =
        path_resolve("/", json_string_length(workspace) ? json_string_value(workspace) : fallback);
    compiler->variables.container_folder = compiler->workspace;
    return substitute(&compiler->variables, *ret, &compiler->config, err);
}

static void add_source(Compiler *compiler, const char *origin, const json_t *settings) {
    json_t *source = json_copy((json_t *)settings);
    json_object_set_new(source, "id", json_string(origin));
    json_array_append_new(compiler->sources, source);
}

static int add_label_sources(Compiler *compiler, const json_t *entries, Error *err) {
    if (json_array_size(entries) > MAX_LABEL_ENTRIES)
        return fail(err, -E2BIG, "the image's label has more than %d entries; use another image",
                    MAX_LABEL_ENTRIES);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        int r = settings_check(compiler->checkout, entry, err);
        if (r < 0)
            return fail_context(err, r, "the image's label");
        if (json_is_object(entry))
            add_source(compiler, *json_text(entry, "id") ? json_text(entry, "id") : "the image", entry);
    }
    return 0;
}

/* Of a feature's other properties, "containerEnv" applies when it is installed, and the rest are not its to
 * set. */
static int add_feature_sources(Compiler *compiler, Error *err) {
    static const char *const keys[] = {"onCreateCommand",  "updateContentCommand", "postCreateCommand",
                                       "postStartCommand", "entrypoint",           "mounts"};
    const char *name = strrchr(compiler->file, '/') + 1;
    _free_ char *path =
        path_resolve(compiler->folder, *name == '.' ? ".devcontainer-lock.json" : "devcontainer-lock.json");
    json_auto_t *lock = NULL;
    _buf_ Buf text = {};
    TRY(checkout_has(compiler->checkout, path) ? project_read(compiler->checkout, path, &text, err) : 0);
    int r = buf_len(&text) > 1 ? jsonc_parse(buf_str(&text), &lock, err)
                               : 0; /* an empty one asks to be written */
    if (r < 0)
        return fail_context(err, r, "%s", project_label(compiler->checkout, path));

    const FeatureSources from = {compiler->uploads, compiler->compile->registries, compiler->folder,
                                 json_object_get(lock, "features")};
    TRY(features_resolve(&from, compiler->config, &compiler->features, err));
    for (size_t i = 0; i < json_array_size(compiler->features); i++) {
        const json_t *feature = json_array_get(compiler->features, i);
        json_auto_t *settings = json_object();
        FOR_EACH(key, keys)
            json_object_set(settings, *key, json_object_get(json_object_get(feature, "metadata"), *key));
        add_source(compiler, json_text(feature, "id"), settings);
    }
    return 0;
}

/* One property of one source, with its variables replaced as far as they are known by now. */
static int setting_of(const Compiler *compiler, size_t source, const char *key, json_t **ret, Error *err) {
    return substitute(&compiler->variables, json_object_get(json_array_get(compiler->sources, source), key),
                      ret, err);
}

/* Replaces `*value` with the last string that any source has under `key`. */
static int take_last(const Compiler *compiler, const char *key, json_t **value, Error *err) {
    for (size_t i = 0; i < json_array_size(compiler->sources); i++) {
        json_auto_t *given = NULL;
        TRY(setting_of(compiler, i, key, &given, err));
        if (json_string_length(given) > 0) {
            json_decref(*value);
            *value = TAKE(given);
        }
    }
    return 0;
}

static int choose_users(Compiler *compiler, Error *err) {
    const json_t *first = *json_text(compiler->service, "user") ? compiler->service : compiler->definition;
    compiler->container_user = json_incref(json_object_get(first, "user"));
    TRY(take_last(compiler, "containerUser", &compiler->container_user, err));
    compiler->remote_user = json_incref(compiler->container_user);
    TRY(take_last(compiler, "remoteUser", &compiler->remote_user, err));
    return json_object_set(compiler->definition, "user", compiler->remote_user);
}

static DevUsers users_of(const Compiler *compiler) {
    return (DevUsers){json_string_value(compiler->container_user), json_string_value(compiler->remote_user)};
}

static json_t *environment(const Compiler *compiler) {
    return json_object_get(compiler->definition, "env");
}

/* Consumes `fields`. */
static void add_step(const Compiler *compiler, const char *kind, const char *text, json_t *fields) {
    const json_t *stages = json_object_get(compiler->definition, "stages");
    json_object_update_new(fields,
                           json_pack("{ss, so}", "kind", kind, "text", json_sanitized(str_from(text))));
    json_array_append_new(json_object_get(json_array_get(stages, json_array_size(stages) - 1), "steps"),
                          fields);
}

static int run_script(const Compiler *compiler, const char *text, const char *user, Str script, Error *err) {
    if (script.len > MAX_SCRIPT)
        return fail(err, -E2BIG, "%.200s takes more than 128 KiB; move what is long into a file", text);
    add_step(compiler, "run", text,
             json_pack("{s[s, s, o], so, ss, ss}", "argv", "/bin/sh", "-c", json_lossy(script), "env",
                       json_copy(environment(compiler)), "user", user, "cwd", "/"));
    return 0;
}

/* A feature's variables are set before it is installed, and may refer to earlier ones, as with ENV. */
static int install_feature(const Compiler *compiler, const json_t *feature, Error *err) {
    json_t *variables = json_object_get(json_object_get(feature, "metadata"), "containerEnv"), *value;
    const Interpolation with = {compiler->checkout, environment(compiler)};
    const char *id = json_text(feature, "id"), *name;
    json_object_foreach(variables, name, value) {
        json_auto_t *text = json_as_string(value);
        int r = interpolate_into(&with, json_str(text), environment(compiler), str_from(name), err);
        if (r < 0)
            return fail_context(err, r, "the variable %.100s of the feature %.200s", name, id);
    }
    _free_ char *copying = xasprintf("copy the feature %s", id),
                *installing = xasprintf("install the feature %s", id);
    _buf_ Buf script = {};
    add_step(compiler, "copy", copying,
             json_pack("{s[O], ss, ss, si}", "uploads", json_object_get(feature, "upload"), "to",
                       FEATURE_FOLDER "/", "owner", "0:0", "mode", 0755));
    feature_script_write(json_object_get(feature, "options"), users_of(compiler), &script);
    return run_script(compiler, installing, "root", buf_str(&script), err);
}

/* Whatever "workspaceMount" would take the project from, it is the checkout here. */
static int add_workspace_mount(const Compiler *compiler, json_t *mounts, Error *err) {
    const char *path = compiler->checkout->path, *target;
    const json_t *given = json_object_get(compiler->config, "workspaceMount"), *source;
    if (!given)
        return json_object_set_new(mounts, path, json_string(path));
    TRY(json_is_object(given) || json_string_length(given) > 0 ? mounts_add(mounts, path, given, err) : 0);
    _free_ char *parent = path_parent(path);
    json_object_foreach(mounts, target, source)
        if (!path_below(json_string_value(source) ?: "", parent))
            return json_object_set_new(mounts, target, json_string(path));
    return 0;
}

static int collect_mounts(const Compiler *compiler, json_t *mounts, Error *err) {
    if (json_object_get(compiler->config, "dockerComposeFile"))
        json_object_update(mounts, json_object_get(compiler->service, "volumes"));
    else
        TRY(add_workspace_mount(compiler, mounts, err));
    for (size_t i = 0; i < json_array_size(compiler->sources); i++) {
        json_auto_t *list = NULL;
        TRY(setting_of(compiler, i, "mounts", &list, err));
        for (size_t each = 0; each < json_array_size(list); each++)
            TRY(mounts_add(mounts, compiler->checkout->path, json_array_get(list, each), err));
    }
    return 0;
}

static void add_preparation(Compiler *compiler, const char *command, const char *user, const char *path) {
    buf_append(&compiler->preparation, str_from(command));
    if (user)
        shell_quote(&compiler->preparation, str_from(user));
    shell_quote(&compiler->preparation, str_from(path));
    buf_append(&compiler->preparation, STR("\n"));
}

/* A mount of the folder above the checkout, as in ../..:/workspaces, brings in only the checkout. Adds the
 * copy's destination to `copies`. */
static int copy_for_mount(Compiler *compiler, const char *source, const char *target, Strv *copies,
                          Error *err) {
    Project *checkout = compiler->checkout;
    const char *name = path_below(checkout->path, source);
    _free_ char *located = NULL, *to = path_resolve(target, name && *name ? name + 1 : ".");
    int r = project_locate(checkout, name ? checkout->path : source, &located, NULL);
    if (r < 0 || project_ignores(checkout, located) || streq(to, "/")) {
        checkout_warn(checkout, "left out the mount at %.200s, as %s", target,
                      r == -EXDEV ? "its source is on the host"
                      : r < 0     ? "its source is missing"
                      : to[1]     ? "git ignores its source"
                                  : "it would replace the root");
        return 0;
    }
    const DevUpload *upload;
    TRY(dev_uploads_add_path(compiler->uploads, located, true, &upload, err));
    _free_ char *text =
        xasprintf("copy %s to %s", name ? "the checkout" : project_label(checkout, source), to);
    add_step(compiler, "copy", text,
             json_pack("{s[s], ss, sO}", "uploads", upload->key, "to", to, "owner", compiler->remote_user));
    if (name && !compiler->checkout_copy)
        compiler->checkout_copy = xstrdup(to);
    STRV_ADD(copies, to);
    return 0;
}

/* Outer targets come first. The user gets what the image had below each copy too, as a mount would have
 * hidden it. */
static int copy_mounts(Compiler *compiler, Error *err) {
    json_auto_t *mounts = json_object();
    _strv_ Strv targets = {}, copies = {};
    const char *user = users_of(compiler).remote, *target;
    const json_t *source;
    TRY(collect_mounts(compiler, mounts, err));
    json_object_foreach(mounts, target, source)
        STRV_ADD(&targets, target);
    strv_sort(&targets);
    FOR_EACH_OF(each, targets.items, targets.count) {
        const char *path = json_string_value(json_object_get(mounts, *each));
        if (path) {
            TRY(copy_for_mount(compiler, path, *each, &copies, err));
            continue;
        }
        checkout_warn(compiler->checkout,
                      "%.200s is a plain folder, and no volume; mount one there with --volume", *each);
        add_preparation(compiler, "mkdir -p", NULL, *each);
    }

    bool has_workspace = false;
    FOR_EACH_OF(copy, copies.items, copies.count)
        has_workspace |= path_below(compiler->workspace, *copy) || path_below(*copy, compiler->workspace);
    if (!has_workspace)
        checkout_warn(compiler->checkout,
                      "nothing of the checkout is in the working folder %.200s, as no mount leads there",
                      compiler->workspace);
    if (!strv_contains(&copies, compiler->workspace))
        add_preparation(compiler, "mkdir -p", NULL, compiler->workspace);
    for (size_t i = 0; !streq(user, "root") && i < copies.count; i++)
        add_preparation(compiler, "chown -Rh --", user, copies.items[i]);
    return 0;
}

/* Null unsets a variable. `changes` records that, and may be NULL. */
static void set_variables(json_t *env, const json_t *values, json_t *changes) {
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)values, name, value) {
        json_auto_t *text = json_as_string(value);
        if (text)
            json_object_set(env, name, text);
        else
            json_object_del(env, name);
        json_object_set(changes, name, text ?: json_null());
    }
}

/* Every command in a sandbox is the remote user's, so the template gets "remoteEnv" too. That and the
 * lifecycle commands see the container's variables without it, which `container_env` is left holding. */
static int merge_environment(Compiler *compiler, json_t *container_env, json_t *remote_env, Error *err) {
    json_object_update(container_env, environment(compiler));
    json_object_update(container_env, json_object_get(compiler->service, "environment"));
    compiler->variables.container_env = container_env;
    compiler->variables.local_folder = compiler->checkout_copy ?: compiler->checkout->path;
    for (size_t i = 0; i < json_array_size(compiler->sources); i++) {
        json_auto_t *values = NULL;
        TRY(setting_of(compiler, i, "containerEnv", &values, err));
        set_variables(container_env, values, NULL);
    }
    json_object_set_new(compiler->definition, "env", json_copy(container_env));
    for (size_t i = 0; i < json_array_size(compiler->sources); i++) {
        json_auto_t *values = NULL;
        TRY(setting_of(compiler, i, "remoteEnv", &values, err));
        set_variables(environment(compiler), values, remote_env);
    }
    set_variables(environment(compiler), compiler->options->env, remote_env);
    return 0;
}

static void wrap_command(json_t *definition, const char *key) {
    json_t *argv = json_pack("[s, s, s]", "/bin/sh", LIFECYCLE_SCRIPT, key);
    json_array_extend(argv, json_object_get(definition, key));
    json_object_set_new(definition, key, argv);
}

/* All the commands are one step, so that each finds the processes that earlier ones have started. */
static int add_lifecycle(Compiler *compiler, const json_t *remote_env, Error *err) {
    json_auto_t *sources = NULL, *probe = json_string("");
    TRY(substitute(&compiler->variables, compiler->sources, &sources, err));
    if (compiler->options->skips_commands && lifecycle_remove_commands(sources))
        checkout_warn(compiler->checkout, "left out the lifecycle commands, as asked");
    TRY(take_last(compiler, "userEnvProbe", &probe, err));
    const Lifecycle lifecycle = {sources,
                                 remote_env,
                                 json_string_value(probe),
                                 compiler->workspace,
                                 users_of(compiler),
                                 compiler->options->start_timeout};
    _buf_ Buf names = {}, script = {}, preparation = {};
    lifecycle_describe(&lifecycle, &names);
    if (buf_len(&names) > 0 || lifecycle_has_start(&lifecycle)) {
        lifecycle_script_write(&lifecycle, &script);
        add_preparation(compiler, "mkdir -p " SCRIPT_FOLDER "\nprintf %s >" LIFECYCLE_SCRIPT, NULL,
                        buf_cstr(&script));
    }
    buf_printf(&preparation, "set -e\n%s", buf_cstr(&compiler->preparation));
    if (buf_len(&compiler->preparation) > 0)
        TRY(run_script(compiler, "prepare the dev container", "root", buf_str(&preparation), err));
    if (buf_len(&names) > 0)
        TRY(run_script(compiler, buf_cstr(&names), lifecycle.users.remote,
                       STR("exec /bin/sh " LIFECYCLE_SCRIPT " create"), err));
    if (lifecycle_has_start(&lifecycle)) {
        wrap_command(compiler->definition, "start");
        wrap_command(compiler->definition, "ready");
    }
    return 0;
}

/* A number, or one with kb, mb, gb or tb, all of which are binary here. 0 if it is neither. */
static uint64_t required_amount(const json_t *value) {
    static const char *const units[] = {"kb", "mb", "gb", "tb"};
    json_auto_t *string = json_as_string(value);
    Str text = json_str(string);
    uint64_t number, factor = 1;
    for (size_t i = 0; i < COUNT(units) && factor == 1 && text.len > 2; i++)
        if (str_equal_nocase(str_skip(text, text.len - 2), str_from(units[i])))
            factor = KIB << 10 * i;
    text.len -= factor > 1 ? 2 : 0;
    return str_to_u64(text, INT64_MAX / 2 / factor, &number) == 0 ? number * factor : 0;
}

/* They only ever raise the default, and the tenant's quota still applies. */
static void apply_requirements(const Compiler *compiler) {
    const VmSize usual = template_size(&TEMPLATE_CLOSED);
    const struct {
        const char *property, *key;
        uint64_t usual, unit;
    } sizes[] = {{"cpus", "cpus", usual.cpus, 1},
                 {"memory", "memory", usual.memory, 2 * MIB},
                 {"storage", "disk", usual.disk, MIB}};
    FOR_EACH(size, sizes) {
        uint64_t most = 0;
        for (size_t i = 0; i < json_array_size(compiler->sources); i++) {
            const json_t *wanted = json_object_get(json_array_get(compiler->sources, i), "hostRequirements"),
                         *gpu = json_object_get(wanted, "gpu");
            uint64_t amount = required_amount(json_object_get(wanted, size->property));
            most = MAX(most, (amount + size->unit - 1) / size->unit * size->unit);
            if (json_is_true(gpu) || json_is_object(gpu))
                checkout_warn(compiler->checkout,
                              "left out the GPU of \"hostRequirements\", as a sandbox has none");
        }
        if (most <= size->usual || json_object_get(compiler->definition, size->key))
            continue;
        json_object_set_new(compiler->definition, size->key, json_integer((json_int_t)most));
        checkout_warn(compiler->checkout,
                      "\"hostRequirements\" sets --%s=%" PRIu64 "%s; give that option to override it",
                      size->key, size->unit > 1 ? most / MIB : most, size->unit > 1 ? "M" : "");
    }
}

/* Reads and fetches everything, and compiles the image. Reading the checkout comes first, since that finds
 * what git ignores. */
static int collect_sources(Compiler *compiler, Error *err) {
    json_auto_t *written = NULL, *label = NULL, *run_args = NULL;
    const DevUpload *whole;
    TRY(read_config(compiler, &written, err));
    TRY(dev_uploads_add_path(compiler->uploads, compiler->checkout->root, true, &whole, err));
    if (!(compiler->service = base_image_default(compiler->checkout, written)))
        TRY(base_image_describe(compiler->checkout, compiler->folder, compiler->config,
                                compiler->compile->arguments, &compiler->service, err));
    TRY(base_image_compile(compiler->checkout, compiler->service, compiler->compile, compiler->definition,
                           &label, err));
    TRY(add_label_sources(compiler, label, err));
    TRY(add_feature_sources(compiler, err));
    TRY(settings_from_run_args(&compiler->variables, json_object_get(compiler->config, "runArgs"), &run_args,
                               err));
    json_object_del(written, "entrypoint"); /* only a feature has one */
    add_source(compiler, CONFIG_NAME, written);
    add_source(compiler, "runArgs", run_args);
    return 0;
}

int devcontainer_compile(DevContainer *container, const DevContainerOptions *options,
                         const CompileOptions *compile, json_t *definition, Error *err) {
    CompileOptions confined = *compile;
    container->registries = *compile->registries;
    container->registries.reads_disk = false;
    container->registries.refuses_http = true;
    confined.registries = &container->registries;
    container->uploads = (DevUploads){&container->checkout, options->filter};
    TRY(project_open(&container->checkout, options->folder, compile->warnings, err));

    _cleanup_(compiler_free) Compiler compiler = {
        options, &confined, &container->checkout, &container->uploads, definition, .sources = json_array()};
    json_auto_t *container_env = json_object(), *remote_env = json_object();
    TRY(collect_sources(&compiler, err));
    TRY(choose_users(&compiler, err));
    json_object_set_new(definition, "env", json_copy(environment(&compiler)));
    for (size_t i = 0; i < json_array_size(compiler.features); i++)
        TRY(install_feature(&compiler, json_array_get(compiler.features, i), err));
    TRY(copy_mounts(&compiler, err));
    TRY(merge_environment(&compiler, container_env, remote_env, err));
    TRY(add_lifecycle(&compiler, remote_env, err));
    apply_requirements(&compiler);
    return json_object_set_new(definition, "workdir", json_string(compiler.workspace));
}
