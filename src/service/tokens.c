#include "service/tokens.h"

#include <stdio.h>

#include "base/alloc.h"
#include "crypto/token.h"
#include "service/backend.h"

enum {
    MAX_HOLDERS = 8
};

/* Each kind has a secret of its own, so that a token of one kind is never valid as another. The suffixes,
 * like the spelling of the claims, must not change: tokens that were issued earlier depend on them. */
static char *secret_for(const TokenSubject *sandbox, TokenKind kind) {
    static const char *const suffixes[] = {
        [TOKEN_FOR_PORT] = "",
        [TOKEN_FOR_GUEST] = " X-Access-Token",
        [TOKEN_FOR_ALL_PORTS] = " E2B-Traffic-Access-Token",
    };
    return xasprintf("%s%s", sandbox->secret, suffixes[kind]);
}

static SandboxToken make_token(const TokenSubject *sandbox, TokenScope scope, Str key_id) {
    SandboxToken token = {.scope = scope};
    char key[KEY_ID_SIZE];
    STR_COPY(key, key_id);
    STR_COPY(token.sandbox, str_from(sandbox->info.id));
    _wiped_ char *secret = secret_for(sandbox, scope.kind);
    _free_ char *claims = xasprintf("%u %s", scope.port, key);
    snprintf(token.text, sizeof(token.text), "%s.%s", key, token_sign(secret, str_from(claims)).hex);
    return token;
}

static bool check_token(const TokenSubject *sandbox, TokenScope scope, Str given, SandboxToken *ret) {
    Str key_id, signature;
    if (!str_cut(given, '.', &key_id, &signature))
        return false;
    SandboxToken token = make_token(sandbox, scope, key_id);
    if (!constant_time_equal(given, str_from(token.text)))
        return false;
    *ret = token;
    return true;
}

/* A signed URL does not say which key's token signed it, so the last few holders are remembered and tried. */
static const json_t *holders_of(const SandboxInfo *sandbox) {
    return json_object_get(sandbox->annotations, "holders");
}

static int remember_holder(const Caller *caller, const SandboxInfo *sandbox, Error *err) {
    const json_t *known = holders_of(sandbox);
    for (size_t i = 0; i < json_array_size(known); i++)
        if (str_equal(json_str(json_array_get(known, i)), str_from(caller_key_id(caller))))
            return 0;
    json_t *holders = json_deep_copy(known) ?: json_array();
    json_array_append_new(holders, json_string(caller_key_id(caller)));
    if (json_array_size(holders) > MAX_HOLDERS)
        json_array_remove(holders, 0);
    json_auto_t *members = json_pack("{so}", "holders", holders);
    return service_annotate(caller, sandbox->id, members, err);
}

static void subject_free(TokenSubject *subject) {
    sandbox_info_free(&subject->info);
    explicit_bzero(subject->secret, sizeof(subject->secret));
}
#define _subject_ _cleanup_(subject_free)

int service_issue_token(const Caller *caller, const char *id, TokenScope scope, SandboxToken *ret,
                        Error *err) {
    _sandbox_info_ SandboxInfo info = {};
    _subject_ TokenSubject subject = {};
    TRY(caller_require(caller, MAY_USE, NULL, err));
    TRY(service_get_sandbox(caller, id, scope.kind == TOKEN_FOR_PORT ? FIND_STARTED : FIND_AT_ONCE, &info,
                            err));
    if (scope.kind == TOKEN_FOR_GUEST)
        TRY(remember_holder(caller, &info, err));
    if (!TRY(backend_find_subject(caller->service, str_from(info.id), &subject, err)))
        return fail(err, ERR_NOT_RUNNING, "the sandbox has been removed");
    *ret = make_token(&subject, scope, str_from(caller_key_id(caller)));
    return 0;
}

int service_peek_sandbox(Service *service, Str id, SandboxInfo *ret, Error *err) {
    _subject_ TokenSubject subject = {};
    if (!TRY(backend_find_subject(service, id, &subject, err)))
        return 0;
    *ret = subject.info;
    subject.info = (SandboxInfo){};
    return 1;
}

bool service_check_token(Service *service, Str id, TokenScope scope, Str given, SandboxToken *ret) {
    _subject_ TokenSubject subject = {};
    return given.len > 0 && backend_find_subject(service, id, &subject, NULL) > 0 &&
           check_token(&subject, scope, given, ret);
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

typedef struct {
    const UrlSignature *signature;
    SandboxToken *found;
} SignerSearch;

static bool has_signed(void *context, const TokenSubject *sandbox) {
    const SignerSearch *search = context;
    const json_t *holders = holders_of(&sandbox->info);
    for (size_t i = 0; i < json_array_size(holders); i++) {
        SandboxToken token =
            make_token(sandbox, (TokenScope){TOKEN_FOR_GUEST}, json_str(json_array_get(holders, i)));
        if (is_signed_with(search->signature, &token)) {
            *search->found = token;
            return true;
        }
    }
    return false;
}

bool service_find_signer(Service *service, const char *only, const UrlSignature *signature,
                         SandboxToken *ret) {
    _subject_ TokenSubject subject = {};
    SignerSearch search = {signature, ret};
    if (!only)
        return backend_visit_subjects(service, has_signed, &search);
    return backend_find_subject(service, str_from(only), &subject, NULL) > 0 && has_signed(&search, &subject);
}

static Caller bearer_for(Service *service, const TokenSubject *sandbox, const char *holder,
                         bool runs_commands) {
    Caller caller = {.service = service, .role = ROLE_NOBODY, .token.runs_commands = runs_commands};
    STR_COPY(caller.tenant, str_from(sandbox->info.tenant));
    STR_COPY(caller.token.sandbox, str_from(sandbox->info.id));
    STR_COPY(caller.token.holder, str_from(holder));
    return caller;
}

/* The signature is checked again, so that nothing depends on where the SandboxToken came from. */
int service_authenticate_token(Service *service, const SandboxToken *token, Caller *ret, Error *err) {
    _subject_ TokenSubject subject = {};
    json_auto_t *key = NULL;
    if (!TRY(backend_find_subject(service, str_from(token->sandbox), &subject, err)) ||
        !check_token(&subject, token->scope, str_from(token->text), &(SandboxToken){}))
        return fail(err, ERR_UNAUTHENTICATED, "that token is not valid; get another with an API key");

    _free_ char *key_id = str_dup(str_head(str_from(token->text), strcspn(token->text, ".")));
    int r = *key_id ? backend_get_key(service, key_id, &key, err) : 0;
    TRY(r == ERR_UNAVAILABLE ? r : 0);
    if (r < 0)
        return fail(
            err, ERR_UNAUTHENTICATED,
            "the API key that this token was given to has expired or been removed; connect with another");
    *ret = bearer_for(service, &subject, *key_id ? key_id : token->sandbox,
                      token->scope.kind == TOKEN_FOR_GUEST);
    return 0;
}

int service_authenticate_public(Service *service, Str id, uint16_t port, Caller *ret, Error *err) {
    _subject_ TokenSubject subject = {};
    if (!service_config(service)->public_ports || port == GUEST_BROWSER_PORT ||
        !TRY(backend_find_subject(service, id, &subject, err)))
        return fail(err, -EACCES, "this port is not public; send a token for it");
    *ret = bearer_for(service, &subject, subject.info.id, false);
    return 0;
}
