#include "crypto/token.h"

#include <stdio.h>

/* A secret begins with the version of its signatures. One without a version was stored with a sandbox before
 * signatures were HMACs. Clients still hold that sandbox's tokens, so it keeps its signatures for life. */
#define HMAC_VERSION "v2."

enum {
    SECRET_BYTES = 24
};

RandomHex token_secret_new(void) {
    RandomHex secret;
    snprintf(secret.text, sizeof(secret.text), HMAC_VERSION "%.*s", 2 * SECRET_BYTES,
             random_hex(SECRET_BYTES).text);
    return secret;
}

static Sha256 sign_unversioned(Str secret, Str claims) {
    Hasher hasher = {};
    hasher_add(&hasher, claims);
    hasher_add(&hasher, STR(" "));
    hasher_add(&hasher, secret);
    return hasher_finish(&hasher);
}

Sha256 token_sign(const char *secret, Str claims) {
    Str key = str_from(secret);
    if (!str_strip_prefix(&key, STR(HMAC_VERSION)))
        return sign_unversioned(key, claims);

    uint8_t mac[SHA256_SIZE];
    Sha256 signature;
    hmac_sha256(key, claims, mac);
    hex_encode((Str){(const char *)mac, sizeof(mac)}, signature.hex);
    return signature;
}

bool token_verify(const char *secret, Str claims, Str signature) {
    return constant_time_equal(signature, str_from(token_sign(secret, claims).hex));
}
