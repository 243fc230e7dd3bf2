#include "crypto/aead.h"
#include "crypto/token.h"
#include "test.h"

static void assert_hex(const uint8_t *bytes, size_t count, const char *expected) {
    char hex[129];
    hex_encode((Str){(const char *)bytes, count}, hex);
    assert_string_equal(hex, expected);
}

/* Test case 14 of the GCM specification. Stored saves and secrets depend on these exact layouts. */
TEST(aead_is_aes_256_gcm_with_the_nonce_first_and_the_tag_last) {
    const uint8_t key[AEAD_KEY_SIZE] = {};
    uint8_t message[AEAD_NONCE_SIZE + 16 + AEAD_TAG_SIZE] = {}, *text = message + AEAD_NONCE_SIZE;
    _buf_ Buf plain = {};
    assert_ok(aead_encrypt_in_place(key, message, text, 16));
    assert_hex(text, 32, "cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919");
    assert_ok(aead_decrypt(key, STR(""), (Str){(char *)message, sizeof(message)}, &plain));
    assert_true(str_equal(buf_str(&plain), (Str){(const char *)key, 16}));
    assert_ok(aead_decrypt_in_place(key, message, text, 16));
    assert_memory_equal(text, key, 16);
    assert_fails(aead_decrypt_in_place(key, message, text, 16), -EBADMSG);
}

TEST(aead_gives_back_only_what_was_encrypted) {
    FOR_EACH_CASE(300) {
        uint8_t key[AEAD_KEY_SIZE] = {(uint8_t)any_below(256)};
        _buf_ Buf plain = {}, encrypted = {}, decrypted = {};
        any_text(&plain, 0, 40, NULL);
        assert_ok(aead_encrypt(key, STR("here"), buf_str(&plain), &encrypted));
        assert_fails(aead_decrypt(key, STR("there"), buf_str(&encrypted), &decrypted), -EBADMSG);
        assert_ok(aead_decrypt(key, STR("here"), buf_str(&encrypted), &decrypted));
        encrypted.data[encrypted.start + any_below(buf_len(&encrypted))] ^= 1;
        assert_fails(aead_decrypt(key, STR("here"), buf_str(&encrypted), &decrypted), -EBADMSG);
        assert_true(str_equal(buf_str(&decrypted), buf_str(&plain)));
    }
}

/* RFC 4231 §4.3 */
TEST(a_token_is_signed_with_hmac_sha256) {
    assert_string_equal(token_sign("v2.Jefe", STR("what do ya want for nothing?")).hex,
                        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

TEST(a_token_holds_only_for_its_secret_and_its_claims) {
    RandomHex secret = token_secret_new();
    Sha256 signature = token_sign(secret.text, STR("80 key"));
    Str given = str_from(signature.hex);
    assert_memory_equal(secret.text, "v2.", 3);
    assert_true(token_verify(secret.text, STR("80 key"), given));
    assert_false(token_verify(secret.text, STR("81 key"), given));
    assert_false(token_verify(token_secret_new().text, STR("80 key"), given));
    assert_false(token_verify(secret.text, STR("80 key"), str_head(given, 63)));
    assert_false(token_verify(secret.text, STR("80 key"), STR("")));
}

TEST(tokens_of_a_secret_without_a_version_stay_valid) {
    assert_true(token_verify("0123abcd", STR("80 key"), str_from(sha256(STR("80 key 0123abcd")).hex)));
}
