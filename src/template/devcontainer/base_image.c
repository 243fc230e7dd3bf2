#include "template/devcontainer/base_image.h"

#include "base/alloc.h"
#include "image/stock.h"
#include "template/devcontainer/compose.h"
#include "template/devcontainer/jsonc.h"

#define METADATA_LABEL "devcontainer.metadata"

/* Most commands only keep the container running. */
static bool does_real_work(const json_t *command) {
    _buf_ Buf text = {};
    json_append(&text, command ?: json_null());
    return command && !json_is_null(command) && !strstr(buf_cstr(&text), "sleep") &&
           !strstr(buf_cstr(&text), "/dev/null");
}

static void warn_about_services(const Project *checkout, const json_t *service) {
    _buf_ Buf names = {};
    const char *name;
    const json_t *other;
    json_object_foreach(json_object_get(service, "others"), name, other)
        buf_printf(&names, "%s%s", buf_len(&names) ? ", " : "", name);
    if (buf_len(&names) > 0)
        checkout_warn(checkout,
                      "left out the other Compose services: %.300s; start them in the sandbox, with Docker",
                      buf_cstr(&names));
    if (does_real_work(json_object_get(service, "command")) ||
        does_real_work(json_object_get(service, "entrypoint")))
        checkout_warn(checkout,
                      "left out the Compose service's command; give --start for a service that should be up");
}

static int describe_service(Project *checkout, const char *folder, const json_t *config, const json_t *given,
                            json_t **ret, Error *err) {
    json_auto_t *files = json_as_list(json_object_get(config, "dockerComposeFile"));
    _strv_ Strv paths = {};
    for (size_t i = 0; i < json_array_size(files); i++) {
        _free_ char *path = path_resolve(folder, json_string_value(json_array_get(files, i)));
        STRV_ADD(&paths, path);
    }
    TRY(compose_read_service(checkout, &paths, json_text(config, "service"), given, ret, err));
    warn_about_services(checkout, *ret);
    return 0;
}

/* With no "context", the specification's CLI builds in the Dockerfile's folder. */
static json_t *describe_build(const Project *checkout, const char *folder, const json_t *config,
                              const char *dockerfile) {
    const json_t *build = json_object_get(config, "build");
    const char *context = json_text(*json_text(config, "context") ? config : build, "context");
    _free_ char *file = path_resolve(folder, dockerfile),
                *path = *context ? path_resolve(folder, context) : path_parent(file);
    if (json_array_size(json_object_get(build, "options")) > 0)
        checkout_warn(checkout, "left out \"build.options\", as they are for Docker");
    return json_pack("{s{ss, ss, sO*, sO*}}", "build", "dockerfile", file, "context", path, "target",
                     json_object_get(build, "target"), "args", json_object_get(build, "args"));
}

int base_image_describe(Project *checkout, const char *folder, const json_t *config, const json_t *given,
                        json_t **ret, Error *err) {
    const char *dockerfile = *json_text(config, "dockerFile")
                                 ? json_text(config, "dockerFile")
                                 : json_text(json_object_get(config, "build"), "dockerfile");
    if (json_object_get(config, "dockerComposeFile"))
        return describe_service(checkout, folder, config, given, ret, err);
    if (json_is_false(json_object_get(config, "overrideCommand")))
        checkout_warn(checkout,
                      "left out the image's own command; give --start for a service that should be up");
    *ret = *dockerfile ? describe_build(checkout, folder, config, dockerfile)
                       : json_pack("{ss}", "image", json_text(config, "image"));
    return 0;
}

json_t *base_image_default(const Project *checkout, const json_t *written) {
    static const char *const keys[] = {"image", "build", "dockerFile", "dockerComposeFile"};
    FOR_EACH(key, keys)
        if (json_object_get(written, *key))
            return NULL;
    checkout_warn(checkout,
                  "the dev container names no image, so it starts from the template " BASE_TEMPLATE);
    return json_pack("{s{ss, ss}}", "build", "context", checkout->path, "dockerfile_inline",
                     "FROM " BASE_TEMPLATE);
}

/* The Dockerfile's compiler reads these files itself, so they must not be links that lead out either. */
static int check_ignore_file(const Project *checkout, const char *located, const char *suffix, Error *err) {
    _free_ char *path = xasprintf("%s%s", checkout->path, located + strlen(checkout->root));
    _free_ char *file = xasprintf("%s%s", path, suffix);
    _buf_ Buf unused = {};
    int r = project_read(checkout, file, &unused, err);
    return r == -ENOENT ? 0 : r;
}

static int compile_build(const Project *checkout, const json_t *build, const CompileOptions *given,
                         json_t *definition, Error *err) {
    const char *context = json_text(build, "context"), *name;
    const json_t *inline_text = json_object_get(build, "dockerfile_inline"), *value;
    _free_ char *file = path_resolve(context, *json_text(build, "dockerfile") ? json_text(build, "dockerfile")
                                                                              : "Dockerfile");
    _free_ char *folder = NULL, *located = NULL;
    _buf_ Buf text = {};
    buf_append(&text, json_str(inline_text));
    TRY(project_locate(checkout, context, &folder, err));
    TRY(inline_text ? 0 : project_read(checkout, file, &text, err) ?: project_locate(checkout, file, &located, err));
    located = located ?: xasprintf("%s/Dockerfile", folder);
    TRY(check_ignore_file(checkout, folder, "/.dockerignore", err));
    TRY(check_ignore_file(checkout, located, ".dockerignore", err));
    TRY(build_inputs_set_context(given->inputs, folder, located, err));

    json_auto_t *arguments = json_object();
    json_object_foreach(json_object_get(build, "args"), name, value)
        json_object_set_new(arguments, name, json_as_string(value));
    json_object_update(arguments, (json_t *)given->arguments);
    CompileOptions options = *given;
    options.arguments = arguments;
    options.target = given->target ?: *json_text(build, "target") ? json_text(build, "target") : NULL;
    return compile_dockerfile(&options, project_label(checkout, file), buf_str(&text), definition, err);
}

static bool has_layers(const Image *image, const json_t *uploads) {
    for (size_t i = 0; i < json_array_size(uploads); i++) {
        Str digest =
            str_skip(str_from(json_text(json_array_get(image->layers, i), "diff_id")), strlen("sha256:"));
        if (!str_equal(digest, str_skip(json_str(json_array_get(uploads, i)), strlen(LAYER_KEY_PREFIX))))
            return false;
    }
    return json_array_size(uploads) == json_array_size(image->layers);
}

/* The image that the last stage starts from, directly or through its parents. NULL if there is none. */
static const Image *find_base(const BuildInputs *inputs, const json_t *definition) {
    const json_t *stages = json_object_get(definition, "stages");
    const json_t *stage = json_array_get(stages, json_array_size(stages) - 1);
    while (json_object_get(stage, "parent"))
        stage = json_array_get(stages, json_u64(stage, "parent"));
    const json_t *first = json_array_get(json_object_get(stage, "steps"), 0);
    for (size_t i = 0; streq(json_text(first, "kind"), "layers") && i < inputs->n_images; i++)
        if (has_layers(inputs->images[i], json_object_get(first, "uploads")))
            return inputs->images[i];
    return NULL;
}

int base_image_compile(const Project *checkout, const json_t *service, const CompileOptions *options,
                       json_t *definition, json_t **metadata, Error *err) {
    const json_t *build = json_object_get(service, "build");
    if (!build && !*json_text(service, "image"))
        return fail(
            err, -EINVAL,
            "the dev container names no image; give it an \"image\", a \"build\" with a \"dockerfile\", or a "
            "\"dockerComposeFile\"");
    TRY(build ? compile_build(checkout, build, options, definition, err)
              : compile_image(options, json_text(service, "image"), definition, err));

    const Image *image = find_base(options->inputs, definition);
    Str label = str_from(image ? json_text(json_object_get(image->config, "Labels"), METADATA_LABEL) : "");
    json_auto_t *value = NULL;
    if (label.len > 0 && json_parse(label, 0, &value, NULL) < 0)
        checkout_warn(checkout, "left out the image's label " METADATA_LABEL ", as it is not JSON");
    *metadata = json_as_list(value);
    return 0;
}
