#include "config/yaml.h"

#include "base/alloc.h"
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
        return yaml_fail(node, err, "the file name is empty; give its path");
    *ret = str_dup(yaml_text(node));
    return 0;
}

int yaml_take_flag(YamlNode node, bool *ret, Error *err) {
    *ret = str_equal_nocase(yaml_text(node), STR("true"));
    return *ret || str_equal_nocase(yaml_text(node), STR("false"))
               ? 0
               : yaml_fail(node, err, "this is not a boolean; write true or false");
}

static bool is_null(YamlNode node) {
    Str text = yaml_text(node);
    return node.node->type == YAML_SCALAR_NODE && node.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (text.len == 0 || str_equal(text, STR("~")) || str_equal_nocase(text, STR("null")));
}

typedef struct {
    int (*visit)(void *target, YamlNode key, YamlNode value, Error *err);
    void *target;
    json_t *visited; /* the keys, those of merged mappings included */
} PairWalk;

static bool is_merge_key(YamlNode key) {
    return str_equal(yaml_text(key), STR("<<")) && key.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

/* Returns false if the set had it. */
static bool add_key(json_t *set, YamlNode key) {
    _buf_ Buf name = {};
    buf_append_upper(&name, yaml_text(key));
    return !json_object_get(set, buf_cstr(&name)) &&
           json_object_set_new_nocheck(set, buf_cstr(&name), json_null()) == 0;
}

/* A mapping's own keys win over merged ones, and an earlier merge over a later (yaml.org/type/merge.html). */
static int walk_pairs(void *argument, YamlNode node, Error *err) {
    const PairWalk *walk = argument;
    if (is_null(node))
        return 0;
    if (node.node->type != YAML_MAPPING_NODE)
        return yaml_fail(node, err, "a mapping belongs here; write `key: value`");

    json_auto_t *own = json_object();
    YamlNode merged = {};
    const yaml_node_pair_t *first = node.node->data.mapping.pairs.start;
    for (const yaml_node_pair_t *pair = first; pair < node.node->data.mapping.pairs.top; pair++) {
        YamlNode key = child(node, pair->key), value = child(node, pair->value);
        if (!add_key(own, key))
            return yaml_fail(key, err, "\"%.*s\" is given twice; keep one", STR_ARG(yaml_text(key)));
        if (is_merge_key(key))
            merged = value;
        else if (add_key(walk->visited, key))
            TRY(walk->visit(walk->target, key, value, err));
    }
    return merged.node ? yaml_each_item(merged, walk_pairs, argument, err) : 0;
}

int yaml_each_pair(YamlNode node, int (*visit)(void *, YamlNode key, YamlNode value, Error *), void *target,
                   Error *err) {
    json_auto_t *visited = json_object();
    return walk_pairs(&(PairWalk){visit, target, visited}, node, err);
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
} KeyTable;

static int apply_key(void *argument, YamlNode key, YamlNode value, Error *err) {
    const KeyTable *table = argument;
    _buf_ Buf known = {};
    for (const YamlKey *entry = table->keys; entry->name; entry++) {
        if (str_equal(yaml_text(key), str_from(entry->name)))
            return entry->set(table->target, value, err);
        buf_printf(&known, "%s%s", buf_len(&known) ? ", " : "", entry->name);
    }
    /* In {a: b, c} the comma ends the value, and c is a key that has none. */
    bool is_bare = value.node->start_mark.index <= key.node->end_mark.index + 1 && is_null(value);
    return yaml_fail(key, err, "\"%.*s\" is not a key here; use %s%s", STR_ARG(yaml_text(key)),
                     buf_cstr(&known), is_bare ? ", and put a list in [brackets]" : "");
}

int yaml_apply(YamlNode node, const YamlKey *keys, void *target, Error *err) {
    return yaml_each_pair(node, apply_key, &(KeyTable){keys, target}, err);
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
        json_t *value = NULL;
        if (node.node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
            json_parse(text, JSON_DECODE_ANY, &value, NULL);
        return value ?: json_lossy(text);
    }
    json_t *container = node.node->type == YAML_MAPPING_NODE ? json_object() : json_array();
    if ((json_is_object(container) ? yaml_each_pair(node, add_member, container, NULL)
                                   : yaml_each_item(node, add_element, container, NULL)) < 0)
        json_decref(TAKE(container));
    return container;
}

/* The text as far as the end of that line, counted from 0. */
static Str lines_through(Str text, size_t last) {
    Str rest = text, line;
    for (size_t i = 0; i <= last; i++)
        str_next(&rest, '\n', &line);
    return str_head(text, text.len - rest.len);
}

/* libyaml counts characters, not bytes. */
static bool is_at_tab(Str text, yaml_mark_t mark) {
    Str rest = str_skip(text, mark.line ? lines_through(text, mark.line - 1).len : 0);
    for (size_t i = 0; i < mark.column && rest.len > 0; i++)
        rest = str_skip(rest, utf8_decode(rest, &(uint32_t){0}) ?: 1);
    return str_strip_prefix(&rest, STR("\t"));
}

static const char *suggest_fix(const yaml_parser_t *parser, Str text) {
    static const char *const signs[][2] = {
        {"```", "remove the ``` lines"},
        {"\xc2\xa0", "replace the no-break spaces with plain ones"},
    };
    if (parser->error == YAML_READER_ERROR)
        return "save the file as UTF-8";
    if (strstr(parser->context ?: parser->problem ?: "", "alias"))
        return "put quotes around a value that begins with *";
    if (is_at_tab(text, parser->problem_mark))
        return "indent with spaces, not tabs";
    Str read = lines_through(text, parser->problem_mark.line);
    FOR_EACH(sign, signs)
        if (memmem(read.ptr, read.len, (*sign)[0], strlen((*sign)[0])))
            return (*sign)[1];
    for (Str line; str_next(&read, '\n', &line);)
        if (str_equal(str_head(str_trim(line), 2), STR("//")))
            return "begin a comment with #, not //";
    return "correct the YAML there";
}

static int explain(const yaml_parser_t *parser, Str text, Error *err) {
    size_t line = parser->problem_mark.line + 1;
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < MIN(parser->problem_offset, text.len); i++)
        line += text.ptr[i] == '\n';
    return fail(err, -EINVAL, "line %zu: %s; %s", line, parser->problem ?: "cannot be read",
                suggest_fix(parser, text));
}

static int open_parser(yaml_parser_t *parser, Str text, Error *err) {
    if (!yaml_parser_initialize(parser))
        return fail(err, -ENOMEM, "out of memory");
    yaml_parser_set_input_string(parser, (const unsigned char *)text.ptr, text.len);
    return 0;
}

/* How large a value is, with its aliases expanded. */
typedef struct {
    size_t depth, size; /* the size is 0 until the value has ended */
} Extent;

typedef struct {
    struct {
        Extent extent;
        Extent *anchor;
    } open[YAML_MAX_DEPTH + 1]; /* the stream, and each list or mapping that has not ended */
    size_t depth;
    Extent anchors[YAML_MAX_ANCHORS];
    size_t n_anchors;
    json_t *anchor_numbers; /* by name */
    bool allows_tags;
} LimitCheck;

static int add_extent(LimitCheck *check, Extent extent, Error *err) {
    Extent *outer = &check->open[check->depth].extent;
    outer->depth = MAX(outer->depth, extent.depth + 1);
    outer->size += extent.size;
    if (check->depth + extent.depth > YAML_MAX_DEPTH)
        return fail(err, -EINVAL, "this is nested more than %d deep; flatten it", YAML_MAX_DEPTH);
    if (outer->size > YAML_MAX_SIZE)
        return fail(err, -EINVAL, "with its aliases expanded this takes more than 16 MiB; use fewer");
    return 0;
}

static int begin_value(LimitCheck *check, const yaml_char_t *name, const yaml_char_t *tag, Extent extent,
                       Error *err) {
    /* `deny: !a.test` would be an empty list with a tag. */
    if (tag && tag[0] == '!' && !check->allows_tags)
        return fail(err, -EINVAL, "YAML takes \"%.100s\" for a tag; remove the !, or put the value in quotes",
                    tag);
    if (name && check->n_anchors == YAML_MAX_ANCHORS)
        return fail(err, -EINVAL, "there are more than %d anchors; use fewer", YAML_MAX_ANCHORS);
    Extent *anchor = name ? &check->anchors[check->n_anchors] : NULL;
    if (name)
        json_object_set_new(check->anchor_numbers, (const char *)name,
                            json_integer((json_int_t)check->n_anchors++));

    if (extent.depth == 0) {
        if (anchor)
            *anchor = extent;
        return add_extent(check, extent, err);
    }
    TRY(add_extent(check, (Extent){.depth = 1}, err));
    check->depth++;
    check->open[check->depth].extent = extent;
    check->open[check->depth].anchor = anchor;
    return 0;
}

static int end_container(LimitCheck *check, Error *err) {
    Extent extent = check->open[check->depth].extent, *anchor = check->open[check->depth].anchor;
    check->depth--;
    if (anchor)
        *anchor = extent;
    return add_extent(check, extent, err);
}

static int add_alias(LimitCheck *check, const char *name, Error *err) {
    const json_t *number = json_object_get(check->anchor_numbers, name);
    if (!number)
        return fail(err, -EINVAL, "found undefined alias; put quotes around a value that begins with *");
    Extent extent = check->anchors[json_integer_value(number)];
    if (extent.size == 0)
        return fail(err, -EINVAL, "the alias *%.100s is inside its own anchor; move it out", name);
    return add_extent(check, extent, err);
}

static int take_event(LimitCheck *check, const yaml_event_t *event, Error *err) {
    const Extent container = {.depth = 1, .size = 1};
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return begin_value(check, event->data.scalar.anchor, event->data.scalar.tag,
                           (Extent){.size = event->data.scalar.length + 1}, err);
    case YAML_SEQUENCE_START_EVENT:
        return begin_value(check, event->data.sequence_start.anchor, event->data.sequence_start.tag,
                           container, err);
    case YAML_MAPPING_START_EVENT:
        return begin_value(check, event->data.mapping_start.anchor, event->data.mapping_start.tag, container,
                           err);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        return end_container(check, err);
    case YAML_ALIAS_EVENT:
        return add_alias(check, (const char *)event->data.alias.anchor, err);
    default:
        return 0;
    }
}

/* libyaml's loader has no limits, and its time grows with the square of the depth. Its events come one by
 * one, so a pass over those can stop in time. */
static int check_limits(Str text, bool allows_tags, Error *err) {
    _cleanup_(yaml_parser_delete) yaml_parser_t parser = {};
    json_auto_t *anchor_numbers = json_object();
    _free_ LimitCheck *check = NEW(LimitCheck);
    check->anchor_numbers = anchor_numbers;
    check->allows_tags = allows_tags;
    TRY(open_parser(&parser, text, err));
    for (;;) {
        _cleanup_(yaml_event_delete) yaml_event_t event = {};
        if (!yaml_parser_parse(&parser, &event))
            return explain(&parser, text, err);
        if (event.type == YAML_STREAM_END_EVENT)
            return 0;
        if (take_event(check, &event, err) < 0)
            return fail_context(err, -EINVAL, "line %zu", event.start_mark.line + 1);
    }
}

/* Returns 0 at the end of the text, and 1 after a document. */
static int visit_next(yaml_parser_t *parser, Str text, YamlVisitor visit, void *target, Error *err) {
    yaml_document_t document;
    if (!yaml_parser_load(parser, &document))
        return explain(parser, text, err);
    YamlNode root = {&document, yaml_document_get_root_node(&document)};
    int r = root.node ? visit(target, root, err) : 0;
    yaml_document_delete(&document);
    return r < 0 ? r : root.node != NULL;
}

static int refuse_second_document(void *target, YamlNode node, Error *err) {
    return is_null(node) ? 0 : yaml_fail(node, err, "a second document begins; remove the `---` above");
}

static int parse(Str text, bool allows_tags, YamlVisitor visit, void *target, Error *err) {
    _cleanup_(yaml_parser_delete) yaml_parser_t parser = {};
    TRY(check_limits(text, allows_tags, err));
    TRY(open_parser(&parser, text, err));
    for (int more = TRY(visit_next(&parser, text, visit, target, err)); more;)
        more = TRY(visit_next(&parser, text, refuse_second_document, NULL, err));
    return 0;
}

int yaml_parse(Str text, YamlVisitor visit, void *target, Error *err) {
    return parse(text, false, visit, target, err);
}

int yaml_parse_with_tags(Str text, YamlVisitor visit, void *target, Error *err) {
    return parse(text, true, visit, target, err);
}
