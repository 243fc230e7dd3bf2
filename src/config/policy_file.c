#include "config/policy_file.h"

#include "base/fs.h"
#include "config/yaml.h"
#include "policy/policy.h"

#define MAX_FILE (2 * MIB)

/* Each item is checked as a policy of its own, so that an error has its line. */
static int add_item(json_t *policy, const char *key, YamlNode node, Error *err) {
    json_t *item = json_sanitized(yaml_text(node));
    json_auto_t *alone = json_pack("{s[o]}", key, item);
    _policy_ Policy checked = {};
    Error why;
    if (policy_from_json(alone, &checked, &why) < 0)
        return yaml_fail(node, err, "%s", why.message);
    return json_array_append(json_object_get(policy, key), item);
}

static int add_rule(void *policy, YamlNode node, Error *err) {
    return add_item(policy, "allow", node, err);
}

static int add_secret(void *policy, YamlNode node, Error *err) {
    return add_item(policy, "secrets", node, err);
}

static int set_rules(void *policy, YamlNode node, Error *err) {
    return yaml_each_item(node, add_rule, policy, err);
}

static int set_secrets(void *policy, YamlNode node, Error *err) {
    return yaml_each_item(node, add_secret, policy, err);
}

static int set_all(void *policy, YamlNode node, Error *err) {
    static const YamlKey keys[] = {{"allow", set_rules}, {"secrets", set_secrets}, {}};
    return yaml_apply(node, keys, policy, err);
}

int policy_file_parse(Str text, json_t **ret, Error *err) {
    json_auto_t *policy = json_pack("{s[], s[]}", "allow", "secrets");
    TRY(yaml_parse(text, set_all, policy, err));
    *ret = TAKE(policy);
    return 0;
}

int policy_file_read(const char *path, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    int r = read_file(AT_FDCWD, path, MAX_FILE, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read the policy %s", path);
    r = policy_file_parse(buf_str(&text), ret, err);
    return r < 0 ? fail_context(err, r, "%s", path) : 0;
}
