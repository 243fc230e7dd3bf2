#include "sandbox/set_policy.h"

#include "policy/rule.h"
#include "protocol/audit_record.h"
#include "sandbox/approvals.h"
#include "sandbox/audit.h"
#include "sandbox/gateway_link.h"

enum {
    MAX_RECORDED = 8 * KIB /* of the rules that were added, and again of those that were removed */
};

/* A set of lines such as "allow: example.com". */
static json_t *list_items(json_t *document) {
    json_t *lines = json_object(), *value;
    const char *key;
    json_object_foreach(document, key, value) {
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

void sandbox_audit_policy(const Sandbox *sandbox, const EffectivePolicy *previous, const char *by) {
    json_auto_t *before = list_items(previous ? previous->document : NULL),
                *now = list_items(sandbox->spec.policy->document);
    if (previous || json_object_size(now) > 0)
        sandbox_audit(sandbox, "policy",
                      json_pack("{ss*, so, so}", "by", by, "added", list_missing(now, before), "removed",
                                list_missing(before, now)),
                      NULL);
}

static void put_in_spec(Sandbox *sandbox, EffectivePolicy *policy) {
    spec_set_policy(&sandbox->spec, policy);
    sandbox->host->recount(sandbox);
}

/* The lock keeps one change from being audited, or undone, together with another. A full audit log must not
 * keep a policy from being tightened, so its failure is ignored: such a sandbox can send nothing new anyway.
 */
static int compare_and_store(Sandbox *sandbox, EffectivePolicy *previous, EffectivePolicy *policy,
                             const char *by, Error *err) {
    _locked_ Lock *held = lock_hold(&sandbox->policy_lock);
    if (sandbox->spec.policy != previous)
        return 0;
    put_in_spec(sandbox, policy);
    approvals_end_outdated(sandbox, by);
    int r = sandbox_store_spec(sandbox, err);
    if (r < 0) {
        put_in_spec(sandbox, previous);
        return r;
    }
    sandbox_audit_policy(sandbox, previous, by);
    return 1;
}

int sandbox_set_policy(Sandbox *sandbox, EffectivePolicy *previous, EffectivePolicy *policy, const char *by,
                       Error *err) {
    if (!TRY(compare_and_store(sandbox, previous, policy, by, err)))
        return 0;
    TRY(gateway_link_apply_policy(sandbox, err));
    sandbox->host->release_secrets(sandbox, &previous->secrets);
    return 1;
}
