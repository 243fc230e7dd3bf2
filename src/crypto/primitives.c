#include "crypto/primitives.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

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
    return sha256_concat(bytes, STR(""));
}

Sha256 sha256_concat(Str first, Str second) {
    Hasher hasher = {};
    hasher_add(&hasher, first);
    hasher_add(&hasher, second);
    return hasher_finish(&hasher);
}

void sha256_raw(Str bytes, uint8_t ret[SHA256_SIZE]) {
    if (!EVP_Digest(bytes.ptr, bytes.len, ret, NULL, EVP_sha256(), NULL))
        abort();
}

/* Looking the algorithm up costs more than hashing an audit record, so that is done once. */
static EVP_MD *algorithm;

static void find_algorithm(void) {
    algorithm = EVP_MD_fetch(NULL, "SHA256", NULL);
}

void hasher_add(Hasher *hasher, Str bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_algorithm);
    if (!hasher->context &&
        !((hasher->context = EVP_MD_CTX_new()) && EVP_DigestInit_ex(hasher->context, algorithm, NULL)))
        abort();
    EVP_DigestUpdate(hasher->context, bytes.ptr, bytes.len);
}

Sha256 hasher_finish(Hasher *hasher) {
    unsigned char digest[SHA256_SIZE];
    Sha256 result;
    hasher_add(hasher, STR(""));
    EVP_DigestFinal_ex(hasher->context, digest, NULL);
    hasher_free(hasher);
    hex_encode((Str){(char *)digest, sizeof(digest)}, result.hex);
    return result;
}

void hasher_free(Hasher *hasher) {
    EVP_MD_CTX_free(TAKE(hasher->context));
}

int sha256_of_sparse_file(int file, Sha256 *ret) {
    static const char zeroes[4 * KIB];
    char page[sizeof(zeroes)];
    _hasher_ Hasher hasher = {};
    for (off_t at = 0, end; (at = lseek(file, at, SEEK_DATA)) >= 0;) {
        if ((end = lseek(file, at, SEEK_HOLE)) < 0)
            return negative_errno();
        for (at -= at % (off_t)sizeof(page); at < end; at += (off_t)sizeof(page)) {
            memset(page, 0, sizeof(page));
            if (pread(file, page, sizeof(page), at) < 0)
                return negative_errno();
            if (memcmp(page, zeroes, sizeof(page)) == 0)
                continue;
            hasher_add(&hasher, (Str){(const char *)&(uint64_t){htobe64((uint64_t)at)}, sizeof(uint64_t)});
            hasher_add(&hasher, (Str){page, sizeof(page)});
        }
    }
    if (errno != ENXIO)
        return negative_errno();
    *ret = hasher_finish(&hasher);
    return 0;
}

void hmac_sha256(Str key, Str message, uint8_t ret[SHA256_SIZE]) {
    /* OpenSSL takes a NULL key to mean "as before", even if its length is 0. */
    if (!HMAC(EVP_sha256(), key.ptr ?: "", (int)key.len, (const uint8_t *)message.ptr, message.len, ret,
              NULL))
        abort();
}

bool constant_time_equal(Str a, Str b) {
    return a.len == b.len && CRYPTO_memcmp(a.ptr, b.ptr, a.len) == 0;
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

static void append_translated(Buf *out, Str text, const char from[2], const char to[2]) {
    for (const char *at = text.ptr; at < text.ptr + text.len && *at != '='; at++)
        buf_append(out, (Str){*at == from[0] ? &to[0] : *at == from[1] ? &to[1] : at, 1});
}

void base64url_encode(Buf *out, Str bytes) {
    _buf_ Buf standard = {};
    base64_encode(&standard, bytes);
    append_translated(out, buf_str(&standard), "+/", "-_");
}

int base64url_decode(Buf *out, Str text) {
    _buf_ Buf standard = {};
    if (text.len > 0 && !str_is_word(text, "-_"))
        return -EINVAL;
    append_translated(&standard, text, "-_", "+/");
    buf_append(&standard, str_head(STR("==="), -text.len % 4));
    return base64_decode(out, buf_str(&standard));
}
