#include "sandbox/terms.h"

#include "base/alloc.h"
#include "config/groups.h"
#include "config/public_suffix_file.h"
#include "node/node.h"
#include "protocol/audit_record.h"
#include "sandbox/gateway_link.h"
#include "sandbox/host_calls.h"
#include "secret/policy_check.h"
#include "secret/secret.h"

enum {
    MAX_STORED = 2 * MIB,
    MAX_RECORDED = 8 * KIB, /* of the rules that were added, and of those removed */
};

static void add_placeholders(const json_t *secret, json_t *env) {
    const char *name = json_text(secret, "name");
    json_auto_t *placeholder = json_sprintf(SECRET_PLACEHOLDER "%s", name);
    _cleanup_(destinations_free) Destinations destinations = {};
    json_object_set(env, name, placeholder);

    /* A secret that has one of these for its own name keeps it. */
    const Preset *preset;
    if (preset_find(json_text(secret, "for"), &preset, NULL) == 0)
        for (const char *const *variable = preset->variables; *variable; variable++)
            json_object_update_missing_new(env, json_pack("{sO}", *variable, placeholder));

    const Destination *aws = destinations_parse(json_object_get(secret, "to"), &destinations, NULL) == 0
                                 ? destinations_find_aws(&destinations)
                                 : NULL;
    if (aws)
        json_object_update_missing_new(env, json_pack("{sO, sO, ss, ss}", "AWS_ACCESS_KEY_ID", placeholder,
                                                      "AWS_SECRET_ACCESS_KEY", placeholder, "AWS_REGION",
                                                      aws->argument, "AWS_DEFAULT_REGION", aws->argument));
}

static int check_secrets(const TermsRequest *request, const Policy *policy, json_t *env, Error *err) {
    for (size_t i = 0; i < policy->secrets.count; i++) {
        const char *name = policy->secrets.items[i];
        json_t *former = json_object_get(json_object_get(request->earlier, "env"), name);
        json_auto_t *secret = NULL;
        int r = vault_ask("secret.describe", request->tenant, name, NULL, &secret, err);
        if (r == -ENOENT && former) {
            json_object_set(env, name, former);
            continue;
        }
        TRY(r);
        TRY(secret_check_policy(policy, secret, request->warnings, err));
        if (!streq(json_text(secret, "from"), "profile"))
            add_placeholders(secret, env);
    }
    return 0;
}

int terms_make(const Node *node, const TermsRequest *request, json_t **ret, Error *err) {
    json_auto_t *terms =
        json_pack("{so, sO*, so, s{}}", "policy", json_incref(request->policy) ?: json_object(), "ceiling",
                  request->key_policy, "groups", groups_load(node->config), "env");
    json_t *env = json_object_get(terms, "env");
    _policy_ Policy policy = {};
    if (json_dumpb(request->policy, NULL, 0, JSON_COMPACT) > MAX_STORED)
        return fail(err, -E2BIG, "the policy takes more than 2 MiB; give fewer rules");
    json_object_update_missing(json_object_get(terms, "groups"), json_object_get(request->earlier, "groups"));
    suffix_file_refresh();
    TRY(policy_load_new(terms, json_object_get(request->earlier, "policy"), &policy, err));
    TRY(check_secrets(request, &policy, env, err));
    policy_add_warnings(&policy, request->warnings);

    json_t *used = json_object();
    for (const Policy *each = &policy; each; each = each->key_policy)
        json_object_update(used, each->groups);
    json_object_set_new(terms, "groups", used);
    if (json_object_get(policy.groups, PACKAGES_GROUP))
        json_object_update_missing_new(env, groups_packages_env(node->config));
    *ret = TAKE(terms);
    return 0;
}

/* A set of lines such as "allow: example.com". */
static json_t *list_items(const json_t *terms) {
    json_t *lines = json_object(), *value;
    const char *key;
    json_object_foreach(json_object_get(terms, "policy"), key, value) {
        for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
            const json_t *item = json_array_get(value, i) ?: value;
            _buf_ Buf line = {};
            buf_printf(&line, "%s: %s", key, json_string_value(item) ?: "");
            if (!json_is_string(item))
                rule_write(&line, item);
            json_object_set_new(lines, buf_cstr(&line), json_null());
        }
    }
    return lines;
}

static json_t *list_missing(json_t *lines, const json_t *from) {
    json_t *missing = json_array(), *unused;
    size_t size = 0, left_out = 0;
    const char *line;
    json_object_foreach(lines, line, unused) {
        if (json_object_get(from, line))
            continue;
        if ((size += MIN(strlen(line), AUDIT_MAX_TEXT) + 3) > MAX_RECORDED)
            left_out++;
        else
            json_array_append_new(missing, audit_text(str_from(line)));
    }
    if (left_out > 0)
        json_array_append_new(missing, json_sprintf("and %zu more", left_out));
    return missing;
}

int terms_record(const Sandbox *sandbox, const json_t *earlier, const char *by, Error *err) {
    json_auto_t *before = list_items(earlier), *now = list_items(spec_terms(&sandbox->spec));
    if (!earlier && json_object_size(now) == 0)
        return 0;
    return sandbox_audit(sandbox, "policy",
                         json_pack("{ss*, so, so}", "by", by, "added", list_missing(now, before), "removed",
                                   list_missing(before, now)),
                         err);
}

/* A sandbox whose record is lost may use any. */
static bool is_in_use(Node *node, const char *tenant, const char *secret) {
    const Account *account = account_of(&node->accounts, tenant);
    return json_object_get(account->secret_users, secret) || account->sandboxes.unreadable > 0 ||
           node->unknown.count > 0;
}

static int remove_secret(void *argument) {
    const char *const *id = argument;
    return vault_ask("secret.remove", id[0], id[1], NULL, NULL, &(Error){});
}

void terms_release(Node *node, const char *tenant, const json_t *policy) {
    json_auto_t *names = json_incref(json_object_get(policy, "secrets"));
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i)) ?: "";
        if (secret_is_temporary(name) && !is_in_use(node, tenant, name))
            fiber_shielded(remove_secret, (const char *[]){tenant, name});
    }
}

static void set_terms(Sandbox *sandbox, json_t *terms) {
    json_object_set(sandbox->spec.json, "terms", terms);
    accounts_update(sandbox);
}

/* One change at a time, so that each is recorded, or taken back, as itself. A log that is full does not keep
 * a policy from being tightened: nothing leaves such a sandbox anew. */
static int store_terms(Sandbox *sandbox, json_t *earlier, json_t *terms, const char *by, Error *err) {
    _locked_ Lock *turn = lock_hold_shared(&sandbox->changing_terms, 1);
    if (spec_terms(&sandbox->spec) != earlier)
        return 0;
    set_terms(sandbox, terms);
    int r = sandbox_store_spec(sandbox, err);
    if (r < 0) {
        set_terms(sandbox, earlier);
        return r;
    }
    terms_record(sandbox, earlier, by, NULL);
    return 1;
}

int terms_replace(Sandbox *sandbox, json_t *earlier, json_t *terms, const char *by, Error *err) {
    if (!TRY(store_terms(sandbox, earlier, terms, by, err)))
        return 0;
    TRY(egress_apply_terms(sandbox, err));
    terms_release(sandbox->node, sandbox->spec.tenant, json_object_get(earlier, "policy"));
    return 1;
}
