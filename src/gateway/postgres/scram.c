#include "gateway/postgres/scram.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <uninorm.h>

#include "async/fiber.h"
#include "base/alloc.h"

DEFINE_CLEANUP(EVP_MAC *, EVP_MAC_free)
DEFINE_CLEANUP(EVP_MAC_CTX *, EVP_MAC_CTX_free)

/* Each of these would let its holder sign in. */
typedef struct {
    uint8_t salted[SHA256_SIZE], round[SHA256_SIZE], client[SHA256_SIZE], stored[SHA256_SIZE],
        server[SHA256_SIZE];
} Keys;

static void keys_wipe(Keys *keys) {
    explicit_bzero(keys, sizeof(*keys));
}

static Str str_of(const uint8_t hash[SHA256_SIZE]) {
    return (Str){(const char *)hash, SHA256_SIZE};
}

static void put_first_message(const Scram *scram, Buf *out) {
    buf_printf(out, "n=%s,r=%s", scram->user, scram->nonce);
}

void scram_begin(const Scram *scram, Buf *out) {
    buf_append(out, str_from(scram->binding));
    put_first_message(scram, out);
}

int scram_parse_challenge(const Scram *scram, Str text, ScramChallenge *out) {
    Str salt, iterations, rest;
    out->text = text;
    str_cut(text, ',', &out->nonce, &rest);
    str_cut(rest, ',', &salt, &rest);
    str_cut(rest, ',', &iterations, &rest);
    bool is_valid = str_strip_prefix(&out->nonce, STR("r=")) && out->nonce.len > strlen(scram->nonce) &&
                    str_strip_prefix(&(Str){out->nonce.ptr, out->nonce.len}, str_from(scram->nonce)) &&
                    str_strip_prefix(&salt, STR("s=")) && base64_decode(&out->salt, salt) == 0 &&
                    buf_len(&out->salt) > 0 && str_strip_prefix(&iterations, STR("i=")) &&
                    str_to_u64(iterations, SCRAM_MAX_ITERATIONS, &out->iterations) == 0 &&
                    out->iterations > 0;
    return is_valid && !str_has_control(text) ? 0 : -EBADMSG;
}

/* RFC 3454, tables C.1.2 and B.1. */
static bool is_odd_space(uint32_t c) {
    return c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200b) || c == 0x202f || c == 0x205f ||
           c == 0x3000;
}

static bool is_invisible(uint32_t c) {
    return c == 0xad || c == 0x34f || c == 0x1806 || (c >= 0x180b && c <= 0x180d) || c == 0x200c ||
           c == 0x200d || c == 0x2060 || (c >= 0xfe00 && c <= 0xfe0f) || c == 0xfeff;
}

/* Of what SASLprep prohibits, only what people type: emoji, which its Unicode 3.2 lacks, and private
 * characters. */
static bool is_prohibited(uint32_t c) {
    return (c >= 0x1f000 && c <= 0x1ffff) || (c >= 0xe000 && c <= 0xf8ff);
}

/* SASLprep (RFC 4013). Where that fails, PostgreSQL takes the password as it is. */
static void prepare_password(Str password, Buf *out) {
    _buf_ Buf mapped = {};
    bool is_valid = true;
    for (Str rest = password; rest.len > 0 && is_valid;) {
        uint32_t c = 0;
        size_t length = utf8_decode(rest, &c);
        is_valid = length > 0 && !is_prohibited(c);
        buf_append(&mapped, is_odd_space(c) ? STR(" ") : is_invisible(c) ? STR("") : str_head(rest, length));
        rest = str_skip(rest, length);
    }
    size_t length = 0;
    _wiped_ char *normal = is_valid && buf_len(&mapped) > 0
                               ? (char *)u8_normalize(UNINORM_NFKC, (const uint8_t *)buf_str(&mapped).ptr,
                                                      buf_len(&mapped), NULL, &length)
                               : NULL;
    buf_append(out, normal ? (Str){normal, length} : password);
}

/* PBKDF2 with one block. OpenSSL's own could not yield, and the server chooses how long this takes. */
static int salt_password(Str password, const ScramChallenge *challenge, Keys *keys) {
    _buf_ Buf prepared = {}, first = {};
    prepare_password(password, &prepared);
    buf_append(&first, buf_str(&challenge->salt));
    buf_put_uint(&first, 1, 4);

    _cleanup_(EVP_MAC_freep) EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    _cleanup_(EVP_MAC_CTX_freep) EVP_MAC_CTX *context = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    const OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 6),
                                 OSSL_PARAM_END};
    if (!context ||
        !EVP_MAC_init(context, (const uint8_t *)buf_str(&prepared).ptr, buf_len(&prepared), digest))
        return -ENOMEM;
    for (uint64_t i = 0; i < challenge->iterations; i++) {
        Str input = i == 0 ? buf_str(&first) : str_of(keys->round);
        if (!EVP_MAC_init(context, NULL, 0, NULL) ||
            !EVP_MAC_update(context, (const uint8_t *)input.ptr, input.len) ||
            !EVP_MAC_final(context, keys->round, &(size_t){0}, SHA256_SIZE))
            return -ENOMEM;
        for (size_t j = 0; j < SHA256_SIZE; j++)
            keys->salted[j] ^= keys->round[j];
        TRY(i % 16 == 0 ? fiber_maybe_yield() : 0);
    }
    return 0;
}

int scram_answer(Scram *scram, const ScramChallenge *challenge, Str password, Buf *out) {
    _cleanup_(keys_wipe) Keys keys = {};
    _buf_ Buf binding = {}, final = {}, transcript = {};
    TRY(salt_password(password, challenge, &keys));
    hmac_sha256(str_of(keys.salted), STR("Client Key"), keys.client);
    hmac_sha256(str_of(keys.salted), STR("Server Key"), keys.server);
    sha256_raw(str_of(keys.client), keys.stored);

    buf_append(&binding, str_from(scram->binding));
    buf_append(&binding, scram->certificate_hash);
    buf_append(&final, STR("c="));
    base64_encode(&final, buf_str(&binding));
    buf_append(&final, STR(",r="));
    buf_append(&final, challenge->nonce);
    put_first_message(scram, &transcript);
    buf_printf(&transcript, ",%.*s,%s", (int)challenge->text.len, challenge->text.ptr, buf_cstr(&final));

    uint8_t proof[SHA256_SIZE];
    hmac_sha256(str_of(keys.server), buf_str(&transcript), scram->server_signature);
    hmac_sha256(str_of(keys.stored), buf_str(&transcript), proof);
    for (size_t i = 0; i < SHA256_SIZE; i++)
        proof[i] ^= keys.client[i];
    buf_printf(out, "%s,p=", buf_cstr(&final));
    base64_encode(out, str_of(proof));
    return 0;
}

bool scram_verify(const Scram *scram, Str text) {
    _buf_ Buf signature = {};
    Str extensions;
    str_cut(text, ',', &text, &extensions);
    return str_strip_prefix(&text, STR("v=")) && base64_decode(&signature, text) == 0 &&
           constant_time_equal(buf_str(&signature), str_of(scram->server_signature));
}
