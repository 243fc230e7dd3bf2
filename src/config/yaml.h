/* Walks a YAML document with tables of keys, and puts the line number in every error. A YamlNode and its
 * text are valid only during yaml_parse(). Nothing here yields. */
#pragma once

#include <yaml.h>

#include "base/json.h"

enum {
    YAML_MAX_DEPTH = 64,
    YAML_MAX_ANCHORS = 1000,  /* libyaml searches them all for each anchor and each alias */
    YAML_MAX_SIZE = 16 * MIB, /* counting the text of each value, plus one byte */
};

typedef struct {
    yaml_document_t *document;
    yaml_node_t *node;
} YamlNode;

typedef int (*YamlVisitor)(void *target, YamlNode node, Error *err);

typedef struct {
    const char *name;
    YamlVisitor set;
} YamlKey;

/* Calls `visit` on the root, unless the document is empty. The limits hold with every alias expanded, so a
 * visitor may recurse. */
int yaml_parse(Str text, YamlVisitor visit, void *target, Error *err);

/* The same, but values may have tags such as !reset, which are otherwise taken for a mistake. */
int yaml_parse_with_tags(Str text, YamlVisitor visit, void *target, Error *err);

/* Calls the setter for each key of a mapping. `keys` ends with an empty entry, and any other key is an
 * error. */
int yaml_apply(YamlNode node, const YamlKey *keys, void *target, Error *err);

/* A key that is given twice is an error. Mappings under `<<` are merged in. */
int yaml_each_pair(YamlNode node, int (*visit)(void *, YamlNode key, YamlNode value, Error *), void *target,
                   Error *err);

/* One value counts as a list of one. */
int yaml_each_item(YamlNode node, YamlVisitor visit, void *target, Error *err);

/* A scalar's text. Empty for a list or a mapping. */
Str yaml_text(YamlNode node);

/* Copies a path, which must not be empty. The caller frees `*ret`. */
int yaml_take_path(YamlNode node, char **ret, Error *err);

int yaml_take_flag(YamlNode node, bool *ret, Error *err);

json_t *yaml_to_json(YamlNode node);

/* If `result` is a failure, puts the node's line in front of its message. */
int yaml_place(YamlNode node, int result, Error *err);

#define yaml_fail(node, err, ...) (yaml_place((node), fail((err), -EINVAL, __VA_ARGS__), (err)), -EINVAL)
