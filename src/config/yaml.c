#include "config/yaml.h"

#include "base/buf.h"

static YamlNode child(YamlNode parent, int index) {
    return (YamlNode){parent.document, yaml_document_get_node(parent.document, index)};
}

Str yaml_text(YamlNode node) {
    if (node.node->type != YAML_SCALAR_NODE)
        return STR("");
    return (Str){(const char *)node.node->data.scalar.value, node.node->data.scalar.length};
}

int yaml_take_path(YamlNode node, char **ret, Error *err) {
    if (yaml_text(node).len == 0)
        return yaml_fail(node, err, "this names no file; give its path");
    *ret = str_dup(yaml_text(node));
    return 0;
}

int yaml_take_flag(YamlNode node, bool *ret, Error *err) {
    *ret = str_equal_nocase(yaml_text(node), STR("true"));
    return *ret || str_equal_nocase(yaml_text(node), STR("false"))
               ? 0
               : yaml_fail(node, err, "this is neither on nor off; write true or false");
}

static bool is_null(YamlNode node) {
    Str text = yaml_text(node);
    return node.node->type == YAML_SCALAR_NODE && node.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (text.len == 0 || str_equal(text, STR("~")) || str_equal_nocase(text, STR("null")));
}

int yaml_each_pair(YamlNode node, int (*visit)(void *, YamlNode key, YamlNode value, Error *), void *target,
                   Error *err) {
    if (is_null(node))
        return 0;
    if (node.node->type != YAML_MAPPING_NODE)
        return yaml_fail(node, err, "a mapping belongs here; write `key: value`");

    const yaml_node_pair_t *first = node.node->data.mapping.pairs.start;
    for (const yaml_node_pair_t *pair = first; pair < node.node->data.mapping.pairs.top; pair++) {
        YamlNode key = child(node, pair->key);
        for (const yaml_node_pair_t *earlier = first; earlier < pair; earlier++)
            if (str_equal_nocase(yaml_text(child(node, earlier->key)), yaml_text(key)))
                return yaml_fail(key, err, "\"%.*s\" is given twice; keep one", STR_ARG(yaml_text(key)));
        TRY(visit(target, key, child(node, pair->value), err));
    }
    return 0;
}

int yaml_each_item(YamlNode node, YamlVisitor visit, void *target, Error *err) {
    if (node.node->type != YAML_SEQUENCE_NODE)
        return is_null(node) ? 0 : visit(target, node, err);
    for (int *item = node.node->data.sequence.items.start; item < node.node->data.sequence.items.top; item++)
        TRY(visit(target, child(node, *item), err));
    return 0;
}

typedef struct {
    const YamlKey *keys;
    void *target;
} Application;

static int apply_key(void *argument, YamlNode key, YamlNode value, Error *err) {
    const Application *application = argument;
    _buf_ Buf known = {};
    for (const YamlKey *entry = application->keys; entry->name; entry++) {
        if (str_equal(yaml_text(key), str_from(entry->name)))
            return entry->set(application->target, value, err);
        buf_printf(&known, "%s%s", buf_len(&known) ? ", " : "", entry->name);
    }
    return yaml_fail(key, err, "\"%.*s\" is not a key here; use %s", STR_ARG(yaml_text(key)),
                     buf_cstr(&known));
}

int yaml_apply(YamlNode node, const YamlKey *keys, void *target, Error *err) {
    return yaml_each_pair(node, apply_key, &(Application){keys, target}, err);
}

int yaml_place(YamlNode node, int result, Error *err) {
    return result < 0 ? fail_context(err, result, "line %zu", node.node->start_mark.line + 1) : result;
}

static int add_member(void *object, YamlNode key, YamlNode value, Error *err) {
    return json_object_setn_new(object, yaml_text(key).ptr, yaml_text(key).len, yaml_to_json(value));
}

static int add_element(void *array, YamlNode node, Error *err) {
    return json_array_append_new(array, yaml_to_json(node));
}

json_t *yaml_to_json(YamlNode node) {
    Str text = yaml_text(node);
    if (node.node->type == YAML_SCALAR_NODE) {
        bool plain = node.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        return (plain ? json_loadb(text.ptr, text.len, JSON_DECODE_ANY, NULL) : NULL) ?: json_lossy(text);
    }
    json_t *container = node.node->type == YAML_MAPPING_NODE ? json_object() : json_array();
    if ((json_is_object(container) ? yaml_each_pair(node, add_member, container, NULL)
                                   : yaml_each_item(node, add_element, container, NULL)) < 0)
        json_decref(TAKE(container));
    return container;
}

static int explain(const yaml_parser_t *parser, Str text, Error *err) {
    size_t line = parser->problem_mark.line + 1;
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < MIN(parser->problem_offset, text.len); i++)
        line += text.ptr[i] == '\n';
    const char *at = text.ptr + MIN(parser->problem_mark.index, text.len);
    const char *cure = parser->error == YAML_READER_ERROR                         ? "save the file as UTF-8"
                       : strstr(parser->context ?: parser->problem ?: "", "alias") ? "put quotes around a value that begins with *"
                       : at < text.ptr + text.len && *at == '\t'                   ? "indent with spaces, not tabs"
                                                                                   : "correct the YAML there";
    return fail(err, -EINVAL, "line %zu: %s; %s", line, parser->problem ?: "cannot be read", cure);
}

static int visit_next(yaml_parser_t *parser, Str text, YamlVisitor visit, void *target, Error *err) {
    yaml_document_t document;
    if (!yaml_parser_load(parser, &document))
        return explain(parser, text, err);
    YamlNode root = {&document, yaml_document_get_root_node(&document)};
    int r = root.node ? visit(target, root, err) : 0;
    yaml_document_delete(&document);
    return r;
}

static int refuse_second_document(void *target, YamlNode node, Error *err) {
    return is_null(node) ? 0 : yaml_fail(node, err, "a second document begins; remove the `---` above");
}

int yaml_parse(Str text, YamlVisitor visit, void *target, Error *err) {
    _cleanup_(yaml_parser_delete) yaml_parser_t parser = {};
    if (!yaml_parser_initialize(&parser))
        return fail(err, -ENOMEM, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.ptr, text.len);
    TRY(visit_next(&parser, text, visit, target, err));
    return visit_next(&parser, text, refuse_second_document, NULL, err);
}
