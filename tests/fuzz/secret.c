/* The bodies of calls to the vault, the dialer and a gateway: a secret to store, and an effective policy. */
#include "fuzz.h"

#include "gateway/credentials/inject.h"
#include "policy/verdict.h"
#include "vault/secret_request.h"

static void store(json_t *body) {
    _cleanup_(secret_free) Secret secret = {};
    _cleanup_(credentials_free) Credentials credentials = {};
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    json_auto_t *warnings = json_array();
    if (secret_from_request("NAME", body, NULL, &secret, warnings, &(Error){}) < 0)
        return;
    json_object_set(secret.public, "value", json_object_get(body, "value"));
    json_auto_t *granted = json_pack("[O]", secret.public);
    assert(credentials_load(&credentials, granted, NULL) == 0);
    credentials_add_to_matcher(&credentials, &(Host){"api.test"}, &matcher);
}

static void dial(const json_t *body) {
    _policy_ Policy policy = {};
    Host host;
    PolicyQuery attempt = {&host};
    if (policy_load_stored(body, &policy, &(Error){}) < 0 ||
        authority_parse(str_from(json_text(body, "to")), 0, &host, &attempt.port, NULL) < 0)
        return;
    Verdict verdict = policy_judge(&policy, &attempt);
    assert(verdict.action == ACTION_DENY || verdict.rule);
    if (verdict.action == ACTION_DENY)
        verdict_explain(&verdict, &attempt, NULL, &(Error){});
}

static void fuzz(Str input) {
    json_auto_t *body = NULL;
    if (json_parse_object(input, &body, NULL) < 0)
        return;
    store(body);
    dial(body);
}
