#include "api/e2b/interpreter.h"

#include "crypto/primitives.h"
#include "http/url.h"
#include "sandbox/command.h"

void interpreter_brief(HttpHead *request, const Sandbox *sandbox) {
    Str path = url_path(request->target);
    if (!str_equal(path, STR("/execute")) && !str_strip_prefix(&path, STR("/contexts")))
        return;
    json_auto_t *variables = command_variables(sandbox);
    _buf_ Buf text = {}, field = {};
    json_append(&text, variables);
    base64_encode(&field, buf_str(&text));
    http_set_field(request, STR("Airlock-Variables"), http_keep(request, buf_str(&field)));
}
