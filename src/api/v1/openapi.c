/* Serves docs/openapi.yaml, which is compiled into the program, as JSON. */
#include "api/v1/v1.h"
#include "config/yaml.h"
#include "http/url.h"

extern const char openapi_text[], openapi_text_end[];

static int convert(void *document, YamlNode root, Error *err) {
    *(json_t **)document = yaml_to_json(root);
    return 0;
}

json_t *v1_openapi_document(void) {
    static json_t *document;
    if (!document)
        yaml_parse((Str){openapi_text, openapi_text_end - openapi_text}, convert, &document, NULL);
    return document;
}

static int check_flag(Str query, const char *name, Error *err) {
    static const char *const spellings[] = {"", "true", "false", "1", "0"};
    for (_buf_ Buf value = {}; url_query_next(&query, str_from(name), &value); buf_clear(&value)) {
        bool is_known = false;
        FOR_EACH(spelling, spellings)
            is_known |= str_equal_nocase(buf_str(&value), str_from(*spelling));
        if (!is_known)
            return fail(err, -EINVAL, "\"%s\" is not a boolean; give true or false", name);
    }
    return 0;
}

int v1_check_flags(const Request *request, const Route *route, Error *err) {
    Str query = url_query(request->head.target);
    if (query.len == 0)
        return 0;
    const char *method;
    size_t i;
    json_t *operation, *parameter;
    json_t *operations = json_object_get(json_object_get(v1_openapi_document(), "paths"), route->path);
    json_object_foreach(operations, method, operation) {
        if (!str_equal_nocase(str_from(method), str_from(route->method)))
            continue;
        json_array_foreach(json_object_get(operation, "parameters"), i, parameter)
            if (streq(json_text(json_object_get(parameter, "schema"), "type"), "boolean"))
                TRY(check_flag(query, json_text(parameter, "name"), err));
    }
    return 0;
}

int v1_openapi(Request *request, Error *err) {
    return respond(request, 200, json_incref(v1_openapi_document()));
}
