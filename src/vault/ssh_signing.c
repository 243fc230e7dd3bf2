#include "vault/ssh_signing.h"

#include "async/fiber.h"
#include "crypto/primitives.h"
#include "secret/known_hosts.h"
#include "secret/ssh_key.h"
#include "vault/tenant_keys.h"

enum {
    USERAUTH_REQUEST = 50,
    MIN_SESSION_ID = 20,
    MAX_SESSION_ID = 64,
};

typedef struct {
    Str session_id, user, algorithm, public_key;
} SignIn;

/* RFC 4252 §7 */
static bool sign_in_parse(Str data, SignIn *ret) {
    Reader reader = {.rest = data};
    ret->session_id = read_blob(&reader);
    bool is_sign_in = read_u8(&reader) == USERAUTH_REQUEST;
    ret->user = read_blob(&reader);
    is_sign_in = is_sign_in && str_equal(read_blob(&reader), STR("ssh-connection")) &&
                 str_equal(read_blob(&reader), STR("publickey")) && read_u8(&reader) == 1;
    ret->algorithm = read_blob(&reader);
    ret->public_key = read_blob(&reader);
    return is_sign_in && !reader.failed && reader.rest.len == 0 && ret->session_id.len >= MIN_SESSION_ID &&
           ret->session_id.len <= MAX_SESSION_ID;
}

static bool has_destination(const Secret *secret, const Host *host, uint16_t port, Str user) {
    _cleanup_(destinations_free) Destinations destinations = {};
    if (destinations_parse(json_object_get(secret->public, "to"), &destinations, NULL) < 0)
        return false;
    FOR_EACH_OF(destination, destinations.items, destinations.count)
        if (destination->form == FORM_SSH && destination_covers_host(destination, host, port) &&
            str_equal(user, str_from(destination->argument)))
            return true;
    return false;
}

/* Empty if it is not base64. */
static Str decode(const json_t *object, const char *key, Buf *out) {
    base64_decode(out, str_from(json_text(object, key)));
    return buf_str(out);
}

typedef struct {
    Str private_key, algorithm, data;
    Buf *signature;
} Signing;

static int sign_now(void *argument) {
    const Signing *signing = argument;
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = NULL;
    TRY(ssh_private_key_parse(signing->private_key, &key, NULL));
    return ssh_signature_append(signing->signature, key, signing->algorithm, signing->data);
}

int ssh_sign_for_gateway(const Secret *secret, const json_t *request, json_t **ret, Error *err) {
    _buf_ Buf data = {}, own_key = {}, host_key = {}, host_signature = {}, signature = {}, text = {};
    uint16_t port = (uint16_t)json_u64(request, "port");
    SignIn sign_in;
    Host host;
    TRY(host_parse(str_from(json_text(request, "host")), &host, err));
    if (!sign_in_parse(decode(request, "data", &data), &sign_in) ||
        !str_equal(sign_in.public_key, decode(secret->public, "public_key", &own_key)))
        return fail(err, -EACCES, "the vault signs nothing but a sign-in with that secret's key");
    if (!has_destination(secret, &host, port, sign_in.user) || clock_wall() >= secret_expiry(secret->public))
        return fail(err, -EACCES, "the secret has expired, or is not for that user and host");
    if (!pins_have_key(json_object_get(secret->public, "host_keys"), &host, port,
                       decode(request, "host_key", &host_key)) ||
        !ssh_signature_verifies(decode(request, "host_signature", &host_signature), buf_str(&host_key),
                                sign_in.session_id))
        return fail(err, -EACCES, "the server has not shown that it has a key which is pinned for %s",
                    host.name);

    /* A large RSA key takes a good part of a second. */
    if (fiber_offload(sign_now, &(Signing){buf_str(&secret->private), sign_in.algorithm, buf_str(&data),
                                           &signature}) < 0)
        return fail(err, -EACCES, "the key cannot sign with the algorithm that the server wants");
    base64_encode(&text, buf_str(&signature));
    *ret = json_pack("{ss}", "signature", buf_cstr(&text));
    return 0;
}

/* In OpenSSH's format, as libssh cannot serve an Ed25519 key from any other format. */
static void put_private_key(Buf *out, Str seed, Str blob) {
    _buf_ Buf private = {};
    buf_put_uint(&private, 0, SSH_KEY_CHECK_SIZE);
    buf_append(&private, blob);
    buf_put_uint(&private, 2 * seed.len, 4);
    buf_append(&private, seed);
    buf_append(&private, str_skip(blob, blob.len - seed.len));
    buf_put_blob(&private, STR("")); /* the comment */
    for (uint8_t padding = 1; buf_len(&private) % 8 != 0; padding++)
        buf_put_uint(&private, padding, 1);
    ssh_key_file_append(out, blob, buf_str(&private));
}

/* The salt has a NUL for the same reason as that of jar_key_derive(). */
int ssh_gateway_key_derive(Vault *vault, const char *tenant, Buf *out, Error *err) {
    _buf_ Buf seed = {}, blob = {};
    TRY(tenant_key_derive(&vault->key, tenant, STR("\0ssh host key"), true, &seed, err));
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = EVP_PKEY_new_raw_private_key(
        EVP_PKEY_ED25519, NULL, (const uint8_t *)buf_str(&seed).ptr, buf_len(&seed));
    if (!key)
        return fail_tls(err, "cannot make the gateway's host key");
    ssh_public_key_append(&blob, key);
    put_private_key(out, buf_str(&seed), buf_str(&blob));
    return 0;
}
