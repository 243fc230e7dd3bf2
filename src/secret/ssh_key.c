#include "secret/ssh_key.h"

#include <openssl/core_names.h>
#include <openssl/param_build.h>

#include "base/strv.h"
#include "crypto/primitives.h"

#define OPENSSH_BEGIN "-----BEGIN OPENSSH PRIVATE KEY-----"
#define OPENSSH_MAGIC "openssh-key-v1\0"
#define OPENSSH_END "-----END OPENSSH PRIVATE KEY-----"

enum {
    ED25519_SIZE = 32,
    MAX_NUMBER = 2 * KIB + 1, /* bytes; RSA has up to 16,384 bits */
    MAX_POINT = 133,
};

DEFINE_CLEANUP(BIGNUM *, BN_clear_free)
DEFINE_CLEANUP(BN_CTX *, BN_CTX_free)
DEFINE_CLEANUP(ECDSA_SIG *, ECDSA_SIG_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)
DEFINE_CLEANUP(EVP_PKEY_CTX *, EVP_PKEY_CTX_free)
DEFINE_CLEANUP(OSSL_PARAM *, OSSL_PARAM_free)
DEFINE_CLEANUP(OSSL_PARAM_BLD *, OSSL_PARAM_BLD_free)

typedef struct {
    const char *name, *key_type, *digest;
    int id;            /* of the key, in OpenSSL */
    const char *group; /* for ECDSA, the curve in OpenSSL; and then in SSH */
    const char *curve;
} Algorithm;

/* In order of preference. RSA with SHA-1 is left out. */
static const Algorithm algorithms[] = {
    {"ssh-ed25519", "ssh-ed25519", NULL, EVP_PKEY_ED25519},
    {"ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256", "SHA256", EVP_PKEY_EC, "prime256v1", "nistp256"},
    {"ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384", "SHA384", EVP_PKEY_EC, "secp384r1", "nistp384"},
    {"ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521", "SHA512", EVP_PKEY_EC, "secp521r1", "nistp521"},
    {"rsa-sha2-512", "ssh-rsa", "SHA512", EVP_PKEY_RSA},
    {"rsa-sha2-256", "ssh-rsa", "SHA256", EVP_PKEY_RSA},
};

/* With an empty `name`, the first that suits the key. */
static const Algorithm *find_algorithm(const EVP_PKEY *key, Str name) {
    char group[32] = "";
    if (EVP_PKEY_get_base_id(key) == EVP_PKEY_EC)
        EVP_PKEY_get_group_name(key, group, sizeof(group), NULL);
    FOR_EACH(algorithm, algorithms)
        if (algorithm->id == EVP_PKEY_get_base_id(key) && streq(algorithm->group ?: "", group) &&
            (name.len == 0 || str_equal(name, str_from(algorithm->name))))
            return algorithm;
    return NULL;
}

static const uint8_t *bytes_of(Str text) {
    return (const uint8_t *)text.ptr;
}

/* The numbers of a key or a signature that is being read. It owns them. */
typedef struct {
    BIGNUM *items[12];
    size_t count;
} Numbers;

static void numbers_free(Numbers *numbers) {
    FOR_EACH(number, numbers->items)
        BN_clear_free(*number);
}

/* As it counts as secure, OpenSSL wipes its own copies too. */
static BIGNUM *new_number(Numbers *numbers) {
    BIGNUM *number = numbers->items[numbers->count++] = BN_secure_new();
    if (!number)
        abort();
    return number;
}

static BIGNUM *read_number(Reader *reader, Numbers *numbers) {
    Str digits = read_blob(reader);
    BIGNUM *number = new_number(numbers);
    reader->failed |= digits.len > MAX_NUMBER || !BN_bin2bn(bytes_of(digits), (int)digits.len, number);
    return number;
}

/* RFC 4251 §5: a zero byte in front keeps it from being negative. */
static void put_number(Buf *out, const BIGNUM *number) {
    size_t size = (size_t)BN_num_bits(number) / 8 + 1;
    buf_put_uint(out, size, 4);
    BN_bn2binpad(number, (uint8_t *)buf_reserve(out, size), (int)size);
    buf_commit(out, size);
}

static EVP_PKEY *build_key(const char *kind, OSSL_PARAM_BLD *builder, bool is_private) {
    _cleanup_(OSSL_PARAM_freep) OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
    _cleanup_(EVP_PKEY_CTX_freep) EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, kind, NULL);
    EVP_PKEY *key = NULL;
    if (parameters && context && EVP_PKEY_fromdata_init(context) > 0)
        EVP_PKEY_fromdata(context, &key, is_private ? EVP_PKEY_KEYPAIR : EVP_PKEY_PUBLIC_KEY, parameters);
    return key;
}

/* The private half is the seed, and then the public half again. */
static EVP_PKEY *read_ed25519(Reader *reader, bool is_private) {
    Str public = read_blob(reader), private = is_private ? read_blob(reader) : STR("");
    if (public.len != ED25519_SIZE || (is_private && private.len != (size_t)2 * ED25519_SIZE))
        return NULL;
    return is_private ? EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, bytes_of(private), ED25519_SIZE)
                      : EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, bytes_of(public), ED25519_SIZE);
}

static EVP_PKEY *read_ecdsa(Reader *reader, const Algorithm *algorithm, bool is_private) {
    _cleanup_(numbers_free) Numbers numbers = {};
    _cleanup_(OSSL_PARAM_BLD_freep) OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    Str curve = read_blob(reader), point = read_blob(reader);
    bool is_built =
        builder && str_equal(curve, str_from(algorithm->curve)) && point.len > 1 && point.len <= MAX_POINT &&
        OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, algorithm->group, 0) &&
        OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point.ptr, point.len) &&
        (!is_private ||
         OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, read_number(reader, &numbers)));
    return is_built && !reader->failed ? build_key("EC", builder, is_private) : NULL;
}

/* OpenSSL also wants d mod (factor - 1) for each factor, which OpenSSH does not store. */
static bool push_factor(OSSL_PARAM_BLD *builder, const char *const names[2], const BIGNUM *factor,
                        const BIGNUM *d, Numbers *numbers) {
    _cleanup_(BN_CTX_freep) BN_CTX *context = BN_CTX_secure_new();
    BIGNUM *less = new_number(numbers), *exponent = new_number(numbers);
    return context && BN_sub(less, factor, BN_value_one()) && BN_mod(exponent, d, less, context) &&
           OSSL_PARAM_BLD_push_BN(builder, names[0], factor) &&
           OSSL_PARAM_BLD_push_BN(builder, names[1], exponent);
}

static bool read_rsa_private(Reader *reader, OSSL_PARAM_BLD *builder, Numbers *numbers) {
    const BIGNUM *d = read_number(reader, numbers), *coefficient = read_number(reader, numbers),
                 *p = read_number(reader, numbers), *q = read_number(reader, numbers);
    return OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_D, d) &&
           OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_COEFFICIENT1, coefficient) &&
           push_factor(builder, ARGV(OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_EXPONENT1), p, d,
                       numbers) &&
           push_factor(builder, ARGV(OSSL_PKEY_PARAM_RSA_FACTOR2, OSSL_PKEY_PARAM_RSA_EXPONENT2), q, d,
                       numbers);
}

/* A public key has the exponent first, and a private one the modulus. */
static EVP_PKEY *read_rsa(Reader *reader, bool is_private) {
    _cleanup_(numbers_free) Numbers numbers = {};
    _cleanup_(OSSL_PARAM_BLD_freep) OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    const BIGNUM *first = read_number(reader, &numbers), *second = read_number(reader, &numbers);
    bool is_built = builder &&
                    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, is_private ? first : second) &&
                    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, is_private ? second : first) &&
                    (!is_private || read_rsa_private(reader, builder, &numbers));
    return is_built && !reader->failed ? build_key("RSA", builder, is_private) : NULL;
}

static EVP_PKEY *read_key(Reader *reader, bool is_private) {
    Str type = read_blob(reader);
    FOR_EACH(algorithm, algorithms)
        if (str_equal(type, str_from(algorithm->key_type)))
            return algorithm->id == EVP_PKEY_RSA  ? read_rsa(reader, is_private)
                   : algorithm->id == EVP_PKEY_EC ? read_ecdsa(reader, algorithm, is_private)
                                                  : read_ed25519(reader, is_private);
    return NULL;
}

static bool is_strong(const EVP_PKEY *key) {
    return EVP_PKEY_get_base_id(key) != EVP_PKEY_RSA || EVP_PKEY_get_bits(key) >= SSH_MIN_RSA_BITS;
}

EVP_PKEY *ssh_public_key_parse(Str blob) {
    Reader reader = {.rest = blob};
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = read_key(&reader, false);
    return key && reader.rest.len == 0 && is_strong(key) ? TAKE(key) : NULL;
}

bool ssh_key_file_parse(Str text, Buf *bytes, SshKeyFile *ret) {
    _buf_ Buf digits = {};
    const char *begin = memmem(text.ptr, text.len, OPENSSH_BEGIN, strlen(OPENSSH_BEGIN)),
               *end = memmem(text.ptr, text.len, OPENSSH_END, strlen(OPENSSH_END));
    if (!begin || !end)
        return false;
    for (const char *c = begin + strlen(OPENSSH_BEGIN); c < end; c++)
        if (*c != '\n' && *c != '\r' && !is_blank(*c))
            buf_append(&digits, (Str){c, 1});
    base64_decode(bytes, buf_str(&digits));

    Reader file = {.rest = buf_str(bytes)};
    file.failed = !str_strip_prefix(&file.rest, STR(OPENSSH_MAGIC));
    ret->cipher = read_blob(&file);
    read_blob(&file); /* "bcrypt", if there is a cipher */
    ret->kdf_options = read_blob(&file);
    uint32_t count = read_u32(&file);
    ret->public_key = read_blob(&file);
    ret->private_part = read_blob(&file);
    return !file.failed && count == 1;
}

void ssh_key_file_append(Buf *out, Str public_key, Str private_part) {
    _buf_ Buf file = {};
    buf_append(&file, STR(OPENSSH_MAGIC));
    FOR_EACH(text, ((const char *[]){"none", "none", ""}))
        buf_put_blob(&file, str_from(*text));
    buf_put_uint(&file, 1, 4);
    buf_put_blob(&file, public_key);
    buf_put_blob(&file, private_part);
    buf_append(out, STR(OPENSSH_BEGIN "\n"));
    base64_encode(out, buf_str(&file));
    buf_append(out, STR("\n" OPENSSH_END "\n"));
}

/* This and the next leave `*ret` NULL if the key is malformed, or of another kind. */
static int parse_openssh(const SshKeyFile *file, EVP_PKEY **ret) {
    if (!str_equal(file->cipher, STR("none")))
        return -ENOKEY;
    *ret = read_key(&(Reader){.rest = str_skip(file->private_part, SSH_KEY_CHECK_SIZE)}, true);
    return 0;
}

static int note_passphrase(char *buffer, int size, int is_writing, void *result) {
    *(int *)result = -ENOKEY;
    return -1;
}

static int parse_pem(Str text, EVP_PKEY **ret) {
    int result = 0;
    if (memmem(text.ptr, text.len, OPENSSH_BEGIN, strlen(OPENSSH_BEGIN)))
        return 0;
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(text.ptr, (int)text.len);
    *ret = input ? PEM_read_bio_PrivateKey(input, NULL, note_passphrase, &result) : NULL;
    return result;
}

/* Shows that the two halves belong together. */
static bool can_sign(EVP_PKEY *key) {
    const Algorithm *algorithm = find_algorithm(key, STR(""));
    _buf_ Buf public = {}, signature = {};
    if (!algorithm || ssh_signature_append(&signature, key, str_from(algorithm->name), STR("test")) < 0)
        return false;
    ssh_public_key_append(&public, key);
    return ssh_signature_verifies(buf_str(&signature), buf_str(&public), STR("test"));
}

int ssh_private_key_parse(Str text, EVP_PKEY **ret, Error *err) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = NULL;
    if (!memmem(text.ptr, text.len, "PRIVATE KEY-----", 16))
        return fail(err, -EINVAL,
                    "the value is not a private key in OpenSSH's format or in PEM; pass a file such as "
                    "~/.ssh/id_ed25519, and not its .pub");
    _buf_ Buf bytes = {};
    SshKeyFile file;
    if ((ssh_key_file_parse(text, &bytes, &file) ? parse_openssh(&file, &key) : parse_pem(text, &key)) < 0)
        return fail(
            err, -ENOKEY,
            "the key has a passphrase; store it with `airlock secret set`, which asks for that, or pass a "
            "copy without one");
    if (key && !is_strong(key))
        return fail(err, -EINVAL, "the RSA key has fewer than %d bits; make another with ssh-keygen",
                    SSH_MIN_RSA_BITS);
    if (!key || !can_sign(key))
        return fail(err, -EINVAL,
                    "the key is damaged, or is not an Ed25519, ECDSA or RSA key; make one with ssh-keygen");
    *ret = TAKE(key);
    return 0;
}

static void put_parameter(Buf *out, const EVP_PKEY *key, const char *name) {
    _cleanup_(BN_clear_freep) BIGNUM *number = NULL;
    if (EVP_PKEY_get_bn_param(key, name, &number))
        put_number(out, number);
}

void ssh_public_key_append(Buf *out, const EVP_PKEY *key) {
    const Algorithm *algorithm = find_algorithm(key, STR(""));
    buf_put_blob(out, str_from(algorithm->key_type));
    if (algorithm->id == EVP_PKEY_RSA) {
        put_parameter(out, key, OSSL_PKEY_PARAM_RSA_E);
        put_parameter(out, key, OSSL_PKEY_PARAM_RSA_N);
        return;
    }
    uint8_t point[MAX_POINT];
    size_t size = 0;
    if (algorithm->curve)
        buf_put_blob(out, str_from(algorithm->curve));
    bool has_point =
        EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, point, sizeof(point), &size);
    buf_put_blob(out, (Str){(char *)point, has_point ? size : 0});
}

/* OpenSSL has an ECDSA signature in DER, and SSH as two numbers. */
static bool ecdsa_from_der(Str der, Buf *out) {
    const uint8_t *at = bytes_of(der);
    _cleanup_(ECDSA_SIG_freep) ECDSA_SIG *signature = d2i_ECDSA_SIG(NULL, &at, (long)der.len);
    if (!signature)
        return false;
    put_number(out, ECDSA_SIG_get0_r(signature));
    put_number(out, ECDSA_SIG_get0_s(signature));
    return true;
}

static void ecdsa_to_der(Str pair, Buf *out) {
    Reader reader = {.rest = pair};
    _cleanup_(numbers_free) Numbers numbers = {};
    _cleanup_(ECDSA_SIG_freep) ECDSA_SIG *signature = ECDSA_SIG_new();
    BIGNUM *r = read_number(&reader, &numbers), *s = read_number(&reader, &numbers);
    if (reader.failed || reader.rest.len > 0 || !signature || !ECDSA_SIG_set0(signature, r, s))
        return;
    numbers = (Numbers){}; /* the signature owns them now */
    int size = i2d_ECDSA_SIG(signature, NULL);
    if (size > 0 && i2d_ECDSA_SIG(signature, &(uint8_t *){(uint8_t *)buf_reserve(out, (size_t)size)}) == size)
        buf_commit(out, (size_t)size);
}

int ssh_signature_append(Buf *out, EVP_PKEY *key, Str name, Str data) {
    const Algorithm *algorithm = name.len ? find_algorithm(key, name) : NULL;
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *context = EVP_MD_CTX_new();
    _buf_ Buf raw = {}, pair = {};
    size_t size = (size_t)MAX(EVP_PKEY_get_size(key), 1);
    if (!algorithm || !context ||
        EVP_DigestSignInit_ex(context, NULL, algorithm->digest, NULL, NULL, key, NULL) <= 0 ||
        EVP_DigestSign(context, (uint8_t *)buf_reserve(&raw, size), &size, bytes_of(data), data.len) <= 0)
        return -EINVAL;
    buf_commit(&raw, size);
    if (algorithm->curve && !ecdsa_from_der(buf_str(&raw), &pair))
        return -EINVAL;
    buf_put_blob(out, name);
    buf_put_blob(out, buf_str(algorithm->curve ? &pair : &raw));
    return 0;
}

bool ssh_signature_verifies(Str signature, Str public_key, Str data) {
    Reader reader = {.rest = signature};
    Str name = read_blob(&reader), body = read_blob(&reader);
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = ssh_public_key_parse(public_key);
    const Algorithm *algorithm = key && name.len ? find_algorithm(key, name) : NULL;
    if (!algorithm || reader.failed || reader.rest.len > 0)
        return false;

    _buf_ Buf raw = {};
    if (algorithm->curve) {
        ecdsa_to_der(body, &raw);
    } else {
        /* Some servers leave out the zeroes that an RSA signature begins with. */
        while (algorithm->id == EVP_PKEY_RSA && buf_len(&raw) + body.len < (size_t)EVP_PKEY_get_size(key))
            buf_put_uint(&raw, 0, 1);
        buf_append(&raw, body);
    }
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *context = EVP_MD_CTX_new();
    return context && EVP_DigestVerifyInit_ex(context, NULL, algorithm->digest, NULL, NULL, key, NULL) > 0 &&
           EVP_DigestVerify(context, bytes_of(buf_str(&raw)), buf_len(&raw), bytes_of(data), data.len) == 1;
}

void ssh_algorithms_append(Buf *out, Str public_key) {
    Str type = read_blob(&(Reader){.rest = public_key});
    FOR_EACH(algorithm, algorithms)
        if (str_equal(type, str_from(algorithm->key_type)))
            buf_printf(out, ",%s", algorithm->name);
}

SshFingerprint ssh_fingerprint(Str public_key) {
    uint8_t hash[SHA256_SIZE];
    _buf_ Buf text = {};
    SshFingerprint fingerprint;
    sha256_raw(public_key, hash);
    buf_append(&text, STR("SHA256:"));
    base64_encode(&text, (Str){(char *)hash, sizeof(hash)});
    STR_COPY(fingerprint.text, str_head(buf_str(&text), buf_len(&text) - strlen("=")));
    return fingerprint;
}
