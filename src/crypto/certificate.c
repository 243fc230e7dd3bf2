#include "crypto/certificate.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "crypto/primitives.h"

enum {
    BACKDATED_DAYS = 2,
    CA_DAYS = 30 * 365,
};

typedef struct {
    int id;
    const char *value;
} Extension;

static bool add_extensions(X509 *certificate, X509 *issuer, const Extension *extensions) {
    X509V3_CTX context = {};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; extensions->value; extensions++) {
        _cleanup_(X509_EXTENSION_freep) X509_EXTENSION *extension =
            X509V3_EXT_conf_nid(NULL, &context, extensions->id, extensions->value);
        if (!extension || !X509_add_ext(certificate, extension, -1))
            return false;
    }
    return true;
}

EVP_PKEY *key_generate(void) {
    return EVP_EC_gen("P-256");
}

/* With no `issuer` the certificate signs itself. With no `given` key it gets a new one. */
static int certify(const KeyPair *issuer, const char *name, int days, const Extension *extensions,
                   EVP_PKEY *given, KeyPair *ret, Error *err) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = given && EVP_PKEY_up_ref(given) ? given : key_generate();
    _cleanup_(X509_freep) X509 *certificate = X509_new();
    X509 *parent = issuer ? issuer->certificate : certificate;
    if (!key || !certificate || !X509_set_version(certificate, X509_VERSION_3) ||
        !ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_u64() | 1) ||
        !X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) ||
        !X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) ||
        !X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_ASC,
                                    (const unsigned char *)name, -1, -1, 0) ||
        !X509_set_issuer_name(certificate, X509_get_subject_name(parent)) ||
        !X509_set_pubkey(certificate, key) || !add_extensions(certificate, parent, extensions) ||
        !X509_sign(certificate, issuer ? issuer->key : key, EVP_sha256()))
        return fail_tls(err, "cannot make a certificate");
    *ret = (KeyPair){TAKE(key), TAKE(certificate)};
    return 0;
}

int certificate_create_ca(const char *prefix, bool may_delegate, KeyPair *ret, Error *err) {
    const Extension extensions[] = {
        {NID_basic_constraints, may_delegate ? "critical,CA:TRUE,pathlen:1" : "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {},
    };
    _free_ char *name = xasprintf("%s %08" PRIx32, prefix, (uint32_t)random_u64());
    return certify(NULL, name, CA_DAYS, extensions, NULL, ret, err);
}

int certificate_issue(const KeyPair *ca, const char *name, const char *alt_names, int days, KeyPair *ret,
                      Error *err) {
    const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, alt_names},
        {},
    };
    return certify(ca, name, days, extensions, NULL, ret, err);
}

static int certify_public_key(const KeyPair *ca, const char *name, int days, const Extension *extensions,
                              Str public_key, Buf *out, Error *err) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = public_key_parse(public_key);
    _key_pair_ KeyPair made = {};
    if (!key)
        return fail(err, -EINVAL, "that is not a P-256 public key in PEM");
    TRY(certify(ca, name, days, extensions, key, &made, err));
    certificate_append(out, made.certificate);
    return 0;
}

int certificate_issue_to_machine(const KeyPair *ca, const char *dns_name, int days, Str public_key, Buf *out,
                                 Error *err) {
    _free_ char *alt_name = xasprintf("DNS:%s", dns_name);
    const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth,clientAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, alt_name},
        {},
    };
    return certify_public_key(ca, "Airlock machine", days, extensions, public_key, out, err);
}

int certificate_delegate(const KeyPair *ca, const char *name, int days, Str public_key, Buf *out,
                         Error *err) {
    static const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {},
    };
    return certify_public_key(ca, name, days, extensions, public_key, out, err);
}

static void append_pem(Buf *out, const EVP_PKEY *key, const X509 *certificate, const EVP_PKEY *public_key) {
    _cleanup_(BIO_freep) BIO *memory = BIO_new(BIO_s_mem());
    char *text;
    if (!memory || (key && !PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL)) ||
        (certificate && !PEM_write_bio_X509(memory, certificate)) ||
        (public_key && !PEM_write_bio_PUBKEY(memory, public_key)))
        abort();
    size_t length = (size_t)BIO_get_mem_data(memory, &text);
    buf_append(out, (Str){text, length});
}

void key_pair_append(Buf *out, const KeyPair *pair) {
    append_pem(out, pair->key, pair->certificate, NULL);
}

void certificate_append(Buf *out, const X509 *certificate) {
    append_pem(out, NULL, certificate, NULL);
}

void public_key_append(Buf *out, const EVP_PKEY *key) {
    append_pem(out, NULL, NULL, key);
}

EVP_PKEY *public_key_parse(Str pem) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)MIN(pem.len, INT_MAX));
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = input ? PEM_read_bio_PUBKEY(input, NULL, NULL, "") : NULL;
    char curve[32];
    bool has_curve = key && EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL);
    return has_curve && streq(curve, SN_X9_62_prime256v1) ? TAKE(key) : NULL;
}

X509 *certificate_parse_second(Str pem) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)MIN(pem.len, INT_MAX));
    _cleanup_(X509_freep) X509 *first = input ? PEM_read_bio_X509(input, NULL, NULL, NULL) : NULL;
    return first && BIO_pending(input) > 0 ? PEM_read_bio_X509(input, NULL, NULL, NULL) : NULL;
}

bool key_pair_parse(Str pem, KeyPair *ret) {
    _key_pair_ KeyPair pair = {tls_parse_key(pem), tls_parse_certificate(pem)};
    if (!pair.key || !pair.certificate || !X509_check_private_key(pair.certificate, pair.key))
        return false;
    *ret = (KeyPair){TAKE(pair.key), TAKE(pair.certificate)};
    return true;
}

void key_pair_free(KeyPair *pair) {
    EVP_PKEY_free(pair->key);
    X509_free(pair->certificate);
    *pair = (KeyPair){};
}
