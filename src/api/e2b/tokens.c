#include "api/e2b/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "api/e2b/e2b.h"
#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"

enum {
    MAX_HOLDERS = 8
};

static const char *const field_names[] = {"X-Access-Token", "E2B-Traffic-Access-Token"};

/* Not the ports' own, so that no link to a port is one of these. */
static char *secret_for(const Sandbox *sandbox, TokenKind kind) {
    return xasprintf("%s %s", json_text(sandbox->spec.json, "port_secret"), field_names[kind]);
}

static PortToken token_for(const Sandbox *sandbox, TokenKind kind, Str key) {
    _wiped_ char *secret = secret_for(sandbox, kind);
    return port_token(secret, 0, key);
}

static int note_holder(Sandbox *sandbox, const char *key, Error *err) {
    const json_t *known = e2b_setting(sandbox, "holders");
    for (size_t i = 0; i < json_array_size(known); i++)
        if (str_equal(json_str(json_array_get(known, i)), str_from(key)))
            return 0;
    json_t *holders = json_deep_copy(known) ?: json_array();
    json_array_append_new(holders, json_string(key));
    if (json_array_size(holders) > MAX_HOLDERS)
        json_array_remove(holders, 0);
    return e2b_store_setting(sandbox, "holders", holders, err);
}

int tokens_issue(const Caller *caller, Sandbox *sandbox, json_t *description, Error *err) {
    const char *key = json_text(caller->key, "id");
    TRY(note_holder(sandbox, key, err));
    return json_object_update_new(
        description,
        json_pack("{ss, ss}", "envdAccessToken", token_for(sandbox, TOKEN_ACCESS, str_from(key)).text,
                  "trafficAccessToken", token_for(sandbox, TOKEN_TRAFFIC, str_from(key)).text));
}

bool token_find(const HttpHead *request, const Sandbox *sandbox, TokenKind kind, PortToken *ret) {
    _wiped_ char *secret = secret_for(sandbox, kind);
    return port_token_check(http_field(request, str_from(field_names[kind])), secret, 0, ret);
}

/* A guest's own program may have a use for an X-Access-Token that is not ours. */
void tokens_remove(HttpHead *request, const Sandbox *sandbox) {
    if (token_find(request, sandbox, TOKEN_ACCESS, &(PortToken){}))
        http_remove_field(request, str_from(field_names[TOKEN_ACCESS]));
    http_remove_field(request, str_from(field_names[TOKEN_TRAFFIC]));
}

/* What is signed is the token between `before` and `after`. */
typedef struct {
    Buf before, after, given;
} Signature;

static void signature_free(Signature *signature) {
    buf_free(&signature->before);
    buf_free(&signature->after);
    buf_free(&signature->given);
}

static bool is_signed_with(const Signature *signature, const PortToken *token) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    _buf_ Buf text = {}, expected = {};
    buf_append(&text, buf_str(&signature->before));
    buf_append(&text, str_from(token->text));
    buf_append(&text, buf_str(&signature->after));
    SHA256((const unsigned char *)buf_str(&text).ptr, buf_len(&text), digest);
    buf_append(&expected, STR("v1_"));
    base64_encode(&expected, (Str){(const char *)digest, sizeof(digest)});
    Str given = buf_str(&signature->given);
    return given.len == buf_len(&expected) - strlen("=") &&
           CRYPTO_memcmp(given.ptr, buf_str(&expected).ptr, given.len) == 0;
}

static bool has_signed(const Sandbox *sandbox, const Signature *signature, PortToken *ret) {
    const json_t *holders = e2b_setting(sandbox, "holders");
    for (size_t i = 0; i < json_array_size(holders); i++) {
        *ret = token_for(sandbox, TOKEN_ACCESS, json_str(json_array_get(holders, i)));
        if (is_signed_with(signature, ret))
            return true;
    }
    return false;
}

/* With a colon in the user, one text could be read as another path, or the other operation. */
static bool read_signature(const HttpHead *request, Signature *signature) {
    _buf_ Buf user = {}, expiry = {};
    url_query_get(request->target, STR("signature"), &signature->given);
    url_query_get(request->target, STR("path"), &signature->before);
    url_query_get(request->target, STR("username"), &user);
    buf_printf(&signature->before, ":%s:%s:", str_equal(request->method, STR("GET")) ? "read" : "write",
               buf_cstr(&user));
    if (url_query_get(request->target, STR("signature_expiration"), &expiry))
        buf_printf(&signature->after, ":%s", buf_cstr(&expiry));
    return !str_has(buf_str(&user), ':') && !str_has(buf_str(&user), '\0') &&
           buf_len(&signature->before) + buf_len(&signature->after) < PATH_MAX;
}

int token_find_signer(const Request *request, const Sandbox *only, Sandbox **sandbox, PortToken *ret,
                      Error *err) {
    _cleanup_(signature_free) Signature signature = {};
    Sandbox *each =
        read_signature(&request->head, &signature) ? TAILQ_FIRST(&request->node->sandboxes) : NULL;
    while (each && ((only && each != only) || !has_signed(each, &signature, ret)))
        each = TAILQ_NEXT(each, link);
    if (!each)
        return fail(err, ERR_UNAUTHENTICATED, "invalid signature");

    uint64_t expiry = UINT64_MAX;
    if (query_number(request, "signature_expiration", &expiry, NULL) < 0 || expiry < clock_wall() / SEC)
        return fail(err, ERR_UNAUTHENTICATED,
                    "signature is already expired"); /* to the letter, as clients know it */
    *sandbox = sandbox_ref(each);
    return 0;
}
