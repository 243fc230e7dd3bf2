/* Dockerfiles, .dockerignore files and modes, and the plans that come of them. */
#include "fuzz.h"

#include "archive/dockerignore.h"
#include "archive/mode_change.h"
#include "base/alloc.h"
#include "template/build/definition.h"
#include "template/dockerfile/compile.h"

static int find_template(const char *name, json_t **ret, Error *err) {
    *ret = json_pack("{ss, s{ss}}", "user", "user", "env", "PATH", "/bin");
    return 0;
}

static int refuse(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    return fail(err, -ENETUNREACH, "there is no network");
}

static void fuzz(Str input) {
    /* With no folder and no way to connect, it can reach nothing. */
    _cleanup_(build_inputs_free) BuildInputs inputs = {.context = xstrdup("/nonexistent")};
    json_auto_t *request = json_object(), *warnings = json_array();
    const CompileOptions options = {&inputs, &(RegistryAccess){.connect = refuse},
                                    .find_template = find_template, .warnings = warnings};
    _cleanup_(build_definition_free) BuildDefinition definition = {};
    Error err;
    if (compile_dockerfile(&options, "Dockerfile", input, request, &err) == 0)
        build_definition_parse(request, NULL, STR(""), &definition, &err);

    dockerignore_parse(input, &inputs.ignored);
    dockerignore_choose(&inputs.ignored, "src/a/b.c");

    _free_ char *mode = str_dup(input);
    mode_change(mode, &(mode_t){0644});
}
