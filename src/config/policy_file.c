#include "config/policy_file.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "config/public_suffix_file.h"
#include "config/yaml.h"
#include "policy/policy.h"
#include "policy/typo.h"
#include "policy/volume_access.h"

#define MAX_FILE (2 * MIB)

static int take_text(YamlNode node, json_t **ret, Error *err) {
    if (node.node->type != YAML_SCALAR_NODE)
        return yaml_fail(
            node, err,
            "one value belongs here, not a list or a mapping; check the colons and the indentation");
    *ret = json_sanitized(yaml_text(node));
    return 0;
}

typedef struct {
    const char *key;
    json_t *items;
} List;

/* The whole rule is checked later. Each item is checked here too, so that an error gives its own line. */
static int add_text(void *target, YamlNode node, Error *err) {
    const List *list = target;
    json_auto_t *text = NULL;
    if (json_array_size(list->items) > RULE_MAX_ITEMS)
        return yaml_fail(node, err, "the list has more than %d items; give fewer", RULE_MAX_ITEMS);
    TRY(take_text(node, &text, err));
    TRY(yaml_place(node, typo_check_item(list->key, json_str(text), err), err));
    return json_array_append(list->items, text);
}

static int set_list(json_t *object, const char *key, YamlNode node, Error *err) {
    List list = {key, json_array()};
    json_object_set_new(object, key, list.items);
    return yaml_each_item(node, add_text, &list, err);
}

static int set_text(json_t *object, const char *key, YamlNode node, Error *err) {
    json_t *text;
    TRY(take_text(node, &text, err));
    return json_object_set_new(object, key, text);
}

static int set_flag(json_t *object, const char *key, YamlNode node, Error *err) {
    bool is_true;
    TRY(yaml_take_flag(node, &is_true, err));
    return json_object_set_new(object, key, json_boolean(is_true));
}

#define SETTER(key, how)                                            \
    static int set_##key(void *object, YamlNode node, Error *err) { \
        return how(object, #key, node, err);                        \
    }

SETTER(host, set_text)
SETTER(port, set_text)
SETTER(methods, set_list)
SETTER(paths, set_list)
SETTER(repos, set_list)
SETTER(push, set_list)
SETTER(delete, set_flag)
SETTER(commands, set_list)
SETTER(forward, set_list)
SETTER(databases, set_list)
SETTER(log, set_text)
SETTER(inspect, set_flag)

static int set_git(void *rule, YamlNode node, Error *err) {
    static const YamlKey keys[] = {{"repos", set_repos}, {"push", set_push}, {"delete", set_delete}, {}};
    json_t *git = json_object();
    json_object_set_new(rule, "git", git);
    TRY(yaml_apply(node, keys, git, err));
    return json_object_size(git) ? 0
                                 : yaml_fail(node, err, "`git` is empty; write it like {repos: [acme/app]}");
}

static int take_rule(void *ret, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"host", set_host},
        {"port", set_port},
        {"methods", set_methods},
        {"paths", set_paths},
        {"git", set_git},
        {"commands", set_commands},
        {"forward", set_forward},
        {"databases", set_databases},
        {"log", set_log},
        {"inspect", set_inspect},
        {},
    };
    if (node.node->type != YAML_MAPPING_NODE)
        return take_text(node, ret, err);
    json_auto_t *rule = json_object();
    TRY(yaml_apply(node, keys, rule, err));
    *(json_t **)ret = TAKE(rule);
    return 0;
}

/* A Policy is built alongside the JSON, so that each error can give its line. */
typedef struct {
    json_t *document;
    const json_t *groups;
    Policy policy;
    Action action;
    size_t size;
    size_t *lines, n_lines; /* of each of the policy's rules */
} Parser;

/* Aliases can make a small file stand for a huge one. */
static int add_rule(void *target, YamlNode node, Error *err) {
    Parser *parser = target;
    json_auto_t *rule = NULL;
    TRY(take_rule(&rule, node, err));
    if ((parser->size += json_dumpb(rule, NULL, 0, JSON_ENCODE_ANY)) > MAX_FILE)
        return yaml_fail(node, err, "the rules take more than 2 MiB; give fewer");
    TRY(yaml_place(node, policy_add_rule(&parser->policy, parser->action, rule, parser->groups, err), err));
    while (parser->n_lines < parser->policy.n_rules)
        *APPEND(parser->lines, parser->n_lines) = node.node->start_mark.line + 1;
    return json_array_append(json_object_get(parser->document, action_names[parser->action]), rule);
}

static int set_rules(Parser *parser, const char *key, YamlNode node, Error *err) {
    for (parser->action = 0; !streq(action_names[parser->action], key);)
        parser->action++;
    json_object_set_new(parser->document, key, json_array());
    return yaml_each_item(node, add_rule, parser, err);
}

SETTER(allow, set_rules)
SETTER(ask, set_rules)
SETTER(deny, set_rules)

static int add_secret(void *target, YamlNode node, Error *err) {
    Parser *parser = target;
    json_auto_t *name = NULL;
    TRY(take_text(node, &name, err));
    TRY(yaml_place(node, policy_add_secret(&parser->policy, json_string_value(name), err), err));
    return json_object_set_new(parser->document, "secrets", json_from_strv(&parser->policy.secrets));
}

static int set_secrets(void *parser, YamlNode node, Error *err) {
    return yaml_each_item(node, add_secret, parser, err);
}

static int add_volume(void *list, YamlNode node, Error *err) {
    json_auto_t *entry = NULL;
    TRY(take_text(node, &entry, err));
    TRY(yaml_place(node, volume_entry_check(json_str(entry), err), err));
    if (json_array_size(list) == MAX_VOLUMES)
        return yaml_fail(node, err, "there are more than %d volumes; give fewer", MAX_VOLUMES);
    return json_array_append(list, entry);
}

static int set_volumes(void *parser, YamlNode node, Error *err) {
    json_t *list = json_array();
    json_object_set_new(((Parser *)parser)->document, "volumes", list);
    return yaml_each_item(node, add_volume, list, err);
}

static int set_limit(void *target, YamlNode key, YamlNode node, Error *err) {
    Parser *parser = target;
    uint64_t number;
    json_auto_t *name = json_sanitized(yaml_text(key));
    json_auto_t *value = str_to_u64(yaml_text(node), INT64_MAX, &number) == 0
                             ? json_integer((json_int_t)number)
                             : json_sanitized(yaml_text(node));
    TRY(yaml_place(key, policy_set_budget(&parser->policy, json_string_value(name), value, err), err));
    return json_object_set(json_object_get(parser->document, "budget"), json_string_value(name), value);
}

static int set_budget(void *parser, YamlNode node, Error *err) {
    json_object_set_new(((Parser *)parser)->document, "budget", json_object());
    return yaml_each_pair(node, set_limit, parser, err);
}

static int set_all(void *target, YamlNode node, Error *err) {
    static const YamlKey keys[] = {
        {"allow", set_allow},
        {"deny", set_deny},
        {"ask", set_ask},
        {"secrets", set_secrets},
        {"budget", set_budget},
        {"volumes", set_volumes},
        {},
    };
    Parser *parser = target;
    size_t position;
    TRY(yaml_apply(node, keys, parser, err));
    if (policy_check_conflicts(&parser->policy, &position, err) < 0)
        return fail_context(err, -EINVAL, "line %zu", parser->lines[position]);
    return 0;
}

int policy_file_parse(Str text, const json_t *groups, json_t **ret, Error *err) {
    json_auto_t *document = json_pack("{s[], s[]}", "allow", "secrets");
    Parser parser = {.document = document, .groups = groups};
    int r = yaml_parse(text, set_all, &parser, err);
    policy_free(&parser.policy);
    free(parser.lines);
    TRY(r);
    *ret = TAKE(document);
    return 0;
}

int policy_file_read(const char *path, const json_t *groups, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    int r = streq(path, "-") ? text_read(STDIN_FILENO, MAX_FILE, &text, err)
                             : text_read_file(path, MAX_FILE, &text, err);
    if (r < 0)
        return fail_context(err, r, "cannot read the policy %s", path);
    suffix_file_open_if_present();
    r = policy_file_parse(buf_str(&text), groups, ret, err);
    return r < 0 ? fail_context(err, r, "%s", path) : 0;
}

int policy_file_parse_rule(const char *text, json_t **ret, Error *err) {
    json_auto_t *rule = NULL;
    if (text[strspn(text, " ")] != '{')
        rule = json_sanitized(str_from(text));
    else if (yaml_parse(str_from(text), take_rule, &rule, err) < 0)
        return fail_context(err, -EINVAL, "the rule %.200s", text);
    *ret = TAKE(rule);
    return 0;
}

void policy_file_write(Buf *out, const json_t *policy) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)policy, key, value) {
        buf_printf(out, "%s:", key);
        for (size_t i = 0; i < json_array_size(value); i++) {
            buf_append(out, STR("\n  - "));
            rule_write(out, json_array_get(value, i));
        }
        if (json_array_size(value) == 0) {
            buf_append(out, STR(" "));
            rule_write(out, value);
        }
        buf_append(out, STR("\n"));
    }
}
