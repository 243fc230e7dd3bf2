#include "policy/suggest.h"

#include "base/alloc.h"
#include "policy/git.h"
#include "policy/operation.h"
#include "policy/path.h"
#include "policy/policy.h"

enum {
    MAX_PATHS = 12, /* of one rule; more are folded into their folders */
    MAX_RULES_PER_ENDPOINT = 256,
};

typedef enum {
    PASSED,
    ASKED,
    REFUSED,   /* because no rule allows it */
    FORBIDDEN, /* in a way that no further allow rule would change */
} Outcome;

static Outcome outcome_of(const json_t *record) {
    if (json_object_get(record, "approval"))
        return ASKED;
    if (!streq(json_text(record, "verdict"), "deny"))
        return PASSED;
    return json_object_get(record, "allow") ? REFUSED : FORBIDDEN;
}

static json_t *member(json_t *object, const char *key, json_t *(*make)(void)) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

static void add_once(json_t *list, Str text) {
    json_auto_t *item = json_sanitized(text);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return;
    json_array_append(list, item);
}

static size_t depth_of(Str path) {
    size_t depth = 0;
    str_strip_suffix(&path, STR("/**"));
    for (size_t i = 0; i < path.len; i++)
        depth += path.ptr[i] == '/';
    return depth;
}

/* Replaces the deepest paths with their folders. */
static void fold(json_t *paths) {
    json_auto_t *before = json_copy(paths);
    size_t i, deepest = 0;
    const json_t *item;
    json_array_foreach(before, i, item)
        deepest = MAX(deepest, depth_of(str_from(json_string_value(item))));
    json_array_clear(paths);
    json_array_foreach(before, i, item) {
        Str path = str_from(json_string_value(item));
        _buf_ Buf folder = {};
        if (depth_of(path) == deepest) {
            str_strip_suffix(&path, STR("/**"));
            const char *slash = memrchr(path.ptr, '/', path.len);
            buf_printf(&folder, "%.*s/**", slash ? (int)(slash - path.ptr) : 0, path.ptr);
            path = buf_str(&folder);
        }
        add_once(paths, path);
    }
}

static void add_path(json_t *paths, Str path, bool was_cut) {
    _buf_ Buf glob = {};
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (path_matches_glob(str_from(json_string_value(json_array_get(paths, i))), path, false))
            return;
    path_to_glob(&glob, path);
    buf_append(&glob, was_cut ? STR("*/**") : STR(""));
    add_once(paths, buf_str(&glob));
    while (json_array_size(paths) > MAX_PATHS)
        fold(paths);
}

/* An endpoint's rules are keyed by the outcome's digit and the subject. Returns NULL if it has too many. */
static json_t *rule_for(json_t *endpoint, const char *hosts, Outcome outcome, const char *subject) {
    _free_ char *key = xasprintf("%d %s", outcome, subject);
    if (!json_object_get(endpoint, key) && json_object_size(endpoint) < MAX_RULES_PER_ENDPOINT)
        json_object_set_new(endpoint, key, json_pack("{ss}", "host", hosts));
    return json_object_get(endpoint, key);
}

static void add_git(json_t *git, const char *repository, const json_t *record) {
    json_object_set_new(git, "repos", json_pack("[s]", repository));
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(record, "refs"), i, item) {
        Str ref = str_from(json_string_value(item));
        str_strip_prefix(&ref, STR("refs/heads/"));
        if (!str_has(ref, '*') && json_array_size(json_object_get(git, "push")) < RULE_MAX_ITEMS)
            add_once(member(git, "push", json_array), ref);
    }
}

static void add_request(json_t *endpoint, const char *hosts, const json_t *record) {
    const char *method = json_text(record, "method"), *git = json_text(record, "git");
    Str path = str_from(json_text(record, "path"));
    _buf_ Buf repository = {};
    path_to_glob(&repository, str_from(git));
    json_t *rule = rule_for(endpoint, hosts, outcome_of(record), *git ? buf_cstr(&repository) : method);
    if (rule && *git) {
        add_git(member(rule, "git", json_object), buf_cstr(&repository) + 1, record);
    } else if (rule) {
        add_once(member(rule, "methods", json_array), str_from(method));
        add_path(member(rule, "paths", json_array), path, json_object_get(record, "path_cut"));
    }
}

/* A sign-in over SSH needs no rule of its own. What a rule cannot spell, such as a shell, takes "*". */
static void add_operation(json_t *endpoint, const char *hosts, const json_t *record) {
    static const struct {
        const char *field;
        OperationKind kind;
    } kinds[] = {
        {"command", OPERATION_COMMAND}, {"forward", OPERATION_FORWARD}, {"database", OPERATION_DATABASE}};
    FOR_EACH(each, kinds) {
        const Operation operation = {each->kind, json_text(record, each->field)};
        const char *key = operation_key(&operation);
        bool is_forward = each->kind == OPERATION_FORWARD;
        json_t *rule = json_object_get(record, each->field)
                           ? rule_for(endpoint, hosts, outcome_of(record), is_forward ? "commands" : key)
                           : NULL;
        if (!rule || json_array_size(json_object_get(rule, key)) == RULE_MAX_ITEMS)
            continue;
        if (is_forward && !json_object_get(rule, "commands")) /* alone, `forward` allows every command too */
            add_once(member(rule, "commands", json_array), STR("exit"));
        add_once(member(rule, key, json_array),
                 str_from(operation_is_plain(&operation) ? operation.text : "*"));
    }
}

static void add_connection(json_t *endpoint, const char *hosts, const json_t *record) {
    bool is_relayed = json_is_false(json_object_get(record, "inspected"));
    if (!is_relayed && !streq(json_text(record, "verdict"), "deny"))
        return;
    json_t *rule = rule_for(endpoint, hosts, outcome_of(record), "");
    if (rule && is_relayed && port_is_web((uint16_t)json_integer_value(json_object_get(record, "port"))))
        json_object_set_new(rule, "inspect", json_false());
}

void suggestion_add(Suggestion *suggestion, const json_t *record) {
    suggestion->endpoints = suggestion->endpoints ?: json_object();
    suggestion->secrets = suggestion->secrets ?: json_array();
    for (Str names = str_from(json_text(record, "secret")), name; str_next(&names, ',', &name);)
        if (str_is_word(name, "_") && json_array_size(suggestion->secrets) < POLICY_MAX_SECRETS)
            add_once(suggestion->secrets, name);

    Host host;
    if (host_parse(str_from(json_text(record, "host")), &host, NULL) < 0 ||
        !json_object_get(record, "port") || json_object_size(suggestion->endpoints) == POLICY_MAX_RULES)
        return;
    _free_ char *hosts =
        xasprintf("%s:%d", host.name, (int)json_integer_value(json_object_get(record, "port")));
    json_t *endpoint = member(suggestion->endpoints, hosts, json_object);
    const char *kind = json_text(record, "kind");
    if (streq(kind, "connection"))
        add_connection(endpoint, hosts, record);
    else if (streq(kind, "request") && (json_object_get(record, "method") || json_object_get(record, "git")))
        add_request(endpoint, hosts, record);
    else if (streq(kind, "request"))
        add_operation(endpoint, hosts, record);
}

static bool is_bare(const json_t *rule) {
    FOR_EACH(key, ((const char *[]){"methods", "git", "commands", "databases"}))
        if (json_object_get(rule, *key))
            return false;
    return true;
}

/* A rule without conditions conflicts with one that has them. So a refused connection is left out in
 * favour of its requests, and a relayed connection replaces them. */
static bool is_needed(json_t *endpoint, const char *key, const json_t *rule) {
    bool was_relayed = json_object_get(endpoint, "0 ") || json_object_get(endpoint, "1 "),
         has_requests = false;
    const char *other_key;
    json_t *other;
    json_object_foreach(endpoint, other_key, other)
        has_requests |= !is_bare(other);
    return is_bare(rule) ? key[0] - '0' < REFUSED || was_relayed || !has_requests : !was_relayed;
}

static void write_rule(Buf *out, const json_t *rule, Outcome outcome) {
    _cleanup_(rule_freep) Rule *checked = NULL;
    bool is_usable = outcome != FORBIDDEN && policy_parse_rule(rule, NULL, ACTION_ALLOW, &checked, NULL) == 0;
    buf_append(out, is_usable ? STR("  - ") : STR("  # "));
    rule_write(out, json_object_size(rule) == 1 ? json_object_get(rule, "host") : rule);
    buf_append(out, outcome == FORBIDDEN ? STR("  # refused, and no allow rule would change that\n")
                    : outcome == REFUSED ? STR("  # refused\n")
                                         : STR("\n"));
}

void suggestion_write(const Suggestion *suggestion, Buf *out) {
    _buf_ Buf allowed = {}, asked = {};
    const char *hosts, *key;
    json_t *endpoint, *rule;
    json_object_foreach(suggestion->endpoints, hosts, endpoint)
        json_object_foreach(endpoint, key, rule)
            if (is_needed(endpoint, key, rule))
                write_rule(key[0] - '0' == ASKED ? &asked : &allowed, rule, key[0] - '0');

    buf_printf(out, "allow:%s\n%s", buf_len(&allowed) ? "" : " []", buf_cstr(&allowed));
    if (buf_len(&asked))
        buf_printf(out, "ask:\n%s", buf_cstr(&asked));
    if (json_array_size(suggestion->secrets)) {
        buf_append(out, STR("secrets: "));
        rule_write(out, suggestion->secrets);
        buf_append(out, STR("\n"));
    }
}

void suggestion_free(Suggestion *suggestion) {
    json_decref(suggestion->endpoints);
    json_decref(suggestion->secrets);
}
