#include "guest/certificates.h"

#include <nettle/base64.h>
#include <nettle/sha1.h>

#include "base/alloc.h"

/* Moves `*text` past the first `mark`. */
static bool skip_past(Str *text, Str mark) {
    const char *found = memmem(text->ptr, text->len, mark.ptr, mark.len);
    if (found)
        *text = str_skip(*text, (size_t)(found - text->ptr) + mark.len);
    return found;
}

/* Takes the next certificate off a PEM bundle, and skips any that is damaged. */
static bool next_certificate(Str *bundle, Buf *der) {
    for (Str base64, rest; skip_past(bundle, STR("-----BEGIN CERTIFICATE-----"));) {
        struct base64_decode_ctx decoder;
        size_t length;
        str_cut(*bundle, '-', &base64, &rest);
        buf_clear(der);
        base64_decode_init(&decoder);
        if (base64_decode_update(&decoder, &length, (uint8_t *)buf_reserve(der, base64.len + 1), base64.len,
                                 base64.ptr)) {
            buf_commit(der, length);
            return true;
        }
    }
    return false;
}

static void sha1(Str first, Str second, uint8_t digest[SHA1_DIGEST_SIZE]) {
    struct sha1_ctx context;
    sha1_init(&context);
    sha1_update(&context, first.len, (const uint8_t *)first.ptr);
    sha1_update(&context, second.len, (const uint8_t *)second.ptr);
    sha1_digest(&context, SHA1_DIGEST_SIZE, digest);
}

static void put_java_text(Buf *out, const char *text) {
    buf_put_uint(out, strlen(text), 2);
    buf_append(out, str_from(text));
}

/* It is checksummed with the customary password. */
void java_store_make(Str bundle, Buf *store) {
    static const Str password = {"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite", 32};
    _buf_ Buf der = {}, entries = {};
    size_t count = 0;
    for (; next_certificate(&bundle, &der); count++) {
        _free_ char *alias = xasprintf("root-%zu", count);
        buf_put_uint(&entries, 2, 4); /* a trusted certificate */
        put_java_text(&entries, alias);
        buf_put_uint(&entries, 0, 8); /* its date */
        put_java_text(&entries, "X.509");
        buf_put_blob(&entries, buf_str(&der));
    }
    buf_put_uint(store, UINT64_C(0xfeedfeed00000002), 8);
    buf_put_uint(store, count, 4);
    buf_append(store, buf_str(&entries));

    uint8_t checksum[SHA1_DIGEST_SIZE];
    sha1(password, buf_str(store), checksum);
    buf_append(store, (Str){(const char *)checksum, sizeof(checksum)});
}

/* OpenSSL hashes the subject's attributes in DER, each as a UTF8String in lower case. The CA's subject has
 * only a common name, and so has its issuer, which comes first. */
uint32_t subject_hash(Str certificate) {
    enum {
        UTF8_STRING = 0x0c,
        SEQUENCE = 0x30,
        SET = 0x31,
    };
    static const Str common_name = {"\x06\x03\x55\x04\x03", 5};
    _buf_ Buf der = {}, value = {}, type = {};
    next_certificate(&certificate, &der);
    Reader reader = {.rest = buf_str(&der)};
    skip_past(&reader.rest, common_name);
    skip_past(&reader.rest, common_name);
    read_u8(&reader); /* its kind of string */
    Str name = read_bytes(&reader, read_u8(&reader));

    buf_printf(&value, "%c%c", UTF8_STRING, (int)name.len);
    for (size_t i = 0; i < name.len; i++)
        buf_printf(&value, "%c", to_lower(name.ptr[i]));
    int length = (int)(common_name.len + buf_len(&value));
    buf_printf(&type, "%c%c%c%c%s", SET, length + 2, SEQUENCE, length, common_name.ptr);

    uint8_t digest[SHA1_DIGEST_SIZE];
    sha1(buf_str(&type), buf_str(&value), digest);
    return __builtin_bswap32(read_u32(&(Reader){.rest = {(const char *)digest, sizeof(digest)}}));
}
