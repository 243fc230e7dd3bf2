#include "service/tokens.h"

#include <stdio.h>

#include "base/alloc.h"
#include "crypto/token.h"
#include "sandbox/browser_actions.h"
#include "service/lookup.h"
#include "store/api_keys.h"

enum {
    MAX_HOLDERS = 8
};

/* Each kind has a secret of its own, so that a token of one kind is never valid as another. The suffixes,
 * like the spelling of the claims, must not change: tokens that were issued earlier depend on them. */
static char *secret_for(const Sandbox *sandbox, TokenKind kind) {
    static const char *const suffixes[] = {
        [TOKEN_FOR_PORT] = "",
        [TOKEN_FOR_GUEST] = " X-Access-Token",
        [TOKEN_FOR_ALL_PORTS] = " E2B-Traffic-Access-Token",
    };
    return xasprintf("%s%s", sandbox->spec.port_secret, suffixes[kind]);
}

static SandboxToken make_token(const Sandbox *sandbox, TokenScope scope, Str key_id) {
    SandboxToken token = {.scope = scope};
    char key[KEY_ID_SIZE];
    STR_COPY(key, key_id);
    STR_COPY(token.sandbox, str_from(sandbox_id(sandbox)));
    _wiped_ char *secret = secret_for(sandbox, scope.kind);
    _free_ char *claims = xasprintf("%u %s", scope.port, key);
    snprintf(token.text, sizeof(token.text), "%s.%s", key, token_sign(secret, str_from(claims)).hex);
    return token;
}

static bool check_token(const Sandbox *sandbox, TokenScope scope, Str given, SandboxToken *ret) {
    Str key_id, signature;
    if (!sandbox || !str_cut(given, '.', &key_id, &signature))
        return false;
    SandboxToken token = make_token(sandbox, scope, key_id);
    if (!constant_time_equal(given, str_from(token.text)))
        return false;
    *ret = token;
    return true;
}

/* A signed URL does not say which key's token signed it, so the last few holders are remembered and tried. */
static const json_t *holders_of(const Sandbox *sandbox) {
    return json_object_get(sandbox_annotations(sandbox), "holders");
}

static int remember_holder(Sandbox *sandbox, const char *key_id, Error *err) {
    const json_t *known = holders_of(sandbox);
    for (size_t i = 0; i < json_array_size(known); i++)
        if (str_equal(json_str(json_array_get(known, i)), str_from(key_id)))
            return 0;
    json_t *holders = json_deep_copy(known) ?: json_array();
    json_array_append_new(holders, json_string(key_id));
    if (json_array_size(holders) > MAX_HOLDERS)
        json_array_remove(holders, 0);
    json_auto_t *members = json_pack("{so}", "holders", holders);
    return sandbox_annotate(sandbox, members, err);
}

int service_issue_token(const Caller *caller, const char *id, TokenScope scope, SandboxToken *ret,
                        Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_USE, id, &sandbox, err));
    if (scope.kind == TOKEN_FOR_PORT)
        TRY(sandbox_await_start(sandbox, err));
    if (scope.kind == TOKEN_FOR_GUEST)
        TRY(remember_holder(sandbox, caller_key_id(caller), err));
    *ret = make_token(sandbox, scope, str_from(caller_key_id(caller)));
    return 0;
}

bool service_peek_sandbox(Service *service, Str id, SandboxInfo *ret) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(&service->node, id);
    if (sandbox)
        *ret = sandbox_info_of(sandbox);
    return sandbox;
}

bool service_check_token(Service *service, Str id, TokenScope scope, Str given, SandboxToken *ret) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(&service->node, id);
    return check_token(sandbox, scope, given, ret);
}

static bool is_signed_with(const UrlSignature *signature, const SandboxToken *token) {
    uint8_t digest[SHA256_SIZE];
    _buf_ Buf text = {}, encoded = {};
    buf_append(&text, signature->before);
    buf_append(&text, str_from(token->text));
    buf_append(&text, signature->after);
    sha256_raw(buf_str(&text), digest);
    base64_encode(&encoded, (Str){(const char *)digest, sizeof(digest)});
    Str expected = buf_str(&encoded);
    str_strip_suffix(&expected, STR("="));
    return constant_time_equal(signature->digest, expected);
}

static bool has_signed(const Sandbox *sandbox, const UrlSignature *signature, SandboxToken *ret) {
    const json_t *holders = holders_of(sandbox);
    for (size_t i = 0; i < json_array_size(holders); i++) {
        SandboxToken token =
            make_token(sandbox, (TokenScope){TOKEN_FOR_GUEST}, json_str(json_array_get(holders, i)));
        if (is_signed_with(signature, &token)) {
            *ret = token;
            return true;
        }
    }
    return false;
}

bool service_find_signer(Service *service, const char *only, const UrlSignature *signature,
                         SandboxToken *ret) {
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &service->node.sandboxes, link)
        if ((!only || streq(only, sandbox_id(sandbox))) && has_signed(sandbox, signature, ret))
            return true;
    return false;
}

static Caller bearer_for(Service *service, const Sandbox *sandbox, const char *holder, bool runs_commands) {
    Caller caller = {.service = service, .role = ROLE_NOBODY, .token.runs_commands = runs_commands};
    STR_COPY(caller.tenant, str_from(sandbox->spec.tenant));
    STR_COPY(caller.token.sandbox, str_from(sandbox_id(sandbox)));
    STR_COPY(caller.token.holder, str_from(holder));
    return caller;
}

/* The signature is checked again, so that nothing depends on where the SandboxToken came from. */
int service_authenticate_token(Service *service, const SandboxToken *token, Caller *ret, Error *err) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(&service->node, str_from(token->sandbox));
    if (!check_token(sandbox, token->scope, str_from(token->text), &(SandboxToken){}))
        return fail(err, ERR_UNAUTHENTICATED, "that token is not valid; get another with an API key");

    _free_ char *key_id = str_dup(str_head(str_from(token->text), strcspn(token->text, ".")));
    if (*key_id && !store_has_key(service->node.database, key_id))
        return fail(
            err, ERR_UNAUTHENTICATED,
            "the API key that this token was given to has expired or been removed; connect with another");
    *ret =
        bearer_for(service, sandbox, *key_id ? key_id : token->sandbox, token->scope.kind == TOKEN_FOR_GUEST);
    return 0;
}

int service_authenticate_public(Service *service, Str id, uint16_t port, Caller *ret, Error *err) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(&service->node, id);
    if (!sandbox || !service->node.config->public_ports || port == BROWSER_PORT)
        return fail(err, -EACCES, "this port is not public; send a token for it");
    *ret = bearer_for(service, sandbox, sandbox_id(sandbox), false);
    return 0;
}
