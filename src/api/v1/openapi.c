/* Serves docs/openapi.yaml, which is compiled into the program, as JSON. */
#include "api/v1/v1.h"
#include "config/yaml.h"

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

int v1_openapi(Request *request, Error *err) {
    return respond(request, 200, json_incref(v1_openapi_document()));
}
