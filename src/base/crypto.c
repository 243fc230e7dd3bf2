#include "base/crypto.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/random.h>

void random_fill(void *bytes, size_t count) {
    if (getrandom(bytes, count, 0) != (ssize_t)count)
        abort();
}

uint64_t random_u64(void) {
    uint64_t value;
    random_fill(&value, sizeof(value));
    return value;
}

RandomHex random_hex(size_t count) {
    RandomHex result;
    char bytes[sizeof(result.text) / 2];
    random_fill(bytes, sizeof(bytes));
    hex_encode(str_head((Str){bytes, sizeof(bytes)}, count), result.text);
    return result;
}

Sha256 sha256(Str bytes) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const unsigned char *)bytes.ptr, bytes.len, digest))
        abort();
    Sha256 result;
    hex_encode((Str){(char *)digest, sizeof(digest)}, result.hex);
    return result;
}

Sha256 sha256_of_both(Str first, Str second) {
    _buf_ Buf both = {};
    buf_append(&both, first);
    buf_append(&both, second);
    return sha256(buf_str(&both));
}

void base64_encode(Buf *out, Str bytes) {
    unsigned char *text = (unsigned char *)buf_reserve(out, (bytes.len + 2) / 3 * 4 + 1);
    buf_commit(out, (size_t)EVP_EncodeBlock(text, (const unsigned char *)bytes.ptr, (int)bytes.len));
}

int base64_decode(Buf *out, Str text) {
    Str digits = text;
    for (int i = 0; i < 2; i++)
        str_strip_suffix(&digits, STR("="));
    if (text.len == 0)
        return 0;
    if (text.len % 4 != 0 || text.len > INT_MAX || !str_is_word(digits, "+/"))
        return -EINVAL;

    unsigned char *bytes = (unsigned char *)buf_reserve(out, text.len / 4 * 3);
    int length = EVP_DecodeBlock(bytes, (const unsigned char *)text.ptr, (int)text.len);
    if (length < 0)
        return -EINVAL;
    buf_commit(out, (size_t)length - (text.len - digits.len));
    return 0;
}
