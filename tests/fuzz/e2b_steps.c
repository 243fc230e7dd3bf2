/* The body that starts an E2B build, and the definition that comes of it. */
#include "fuzz.h"

#include "api/e2b/build_steps.h"
#include "template/build/definition.h"

static void fuzz(Str input) {
    json_auto_t *body = NULL, *request = json_object(), *layers = json_pack("[s]", "layer-0");
    _cleanup_(build_definition_free) BuildDefinition definition = {};
    Error err;
    if (json_parse_object(input, &body, &err) < 0)
        return;
    const BuildOrigin origin = {json_text(body, "fromImage"), layers, json_object_get(body, "Env")};
    if (steps_to_definition(body, &origin, request, &err) == 0)
        build_definition_parse(request, NULL, STR(""), &definition, &err);
}
