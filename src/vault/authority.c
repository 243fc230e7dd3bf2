#include "vault/authority.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/crypto.h"
#include "base/fs.h"

enum {
    BACKDATED_DAYS = 2,
    LEAF_DAYS = 30,
    AUTHORITY_DAYS = 30 * 365,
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

/* With no `issuer` the certificate signs itself. */
static int certify(const Authority *issuer, const char *name, int days, const Extension *extensions,
                   Authority *ret, Error *err) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = EVP_EC_gen("P-256");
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
    *ret = (Authority){TAKE(key), TAKE(certificate)};
    return 0;
}

static void append_pem(EVP_PKEY *key, X509 *certificate, Buf *out) {
    _cleanup_(BIO_freep) BIO *memory = BIO_new(BIO_s_mem());
    char *text;
    if (!memory || (key && !PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL)) ||
        !PEM_write_bio_X509(memory, certificate))
        abort();
    size_t length = (size_t)BIO_get_mem_data(memory, &text);
    buf_append(out, (Str){text, length});
}

static int create(const MasterKey *master, Error *err) {
    static const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {},
    };
    _cleanup_(authority_free) Authority authority = {};
    _free_ char *name = xasprintf("Airlock gateway CA %08" PRIx32, (uint32_t)random_u64());
    TRY(certify(NULL, name, AUTHORITY_DAYS, extensions, &authority, err));

    _buf_ Buf pem = {};
    json_auto_t *public = json_pack("{ss}", "name", name);
    append_pem(authority.key, authority.certificate, &pem);
    return sealed_write(master, AUTHORITY_FILE, public, buf_str(&pem), err);
}

int authority_load(const MasterKey *master, Authority *ret, Error *err) {
    if (!path_exists(AUTHORITY_FILE))
        TRY(create(master, err));

    _buf_ Buf pem = {};
    json_auto_t *public = NULL;
    TRY(sealed_read(master, AUTHORITY_FILE, &public, &pem, err));
    *ret = (Authority){tls_parse_key(buf_str(&pem)), tls_parse_certificate(buf_str(&pem))};
    return ret->key && ret->certificate ? 0 : fail_tls(err, "cannot read the certificate authority");
}

void authority_free(Authority *authority) {
    EVP_PKEY_free(authority->key);
    X509_free(authority->certificate);
    *authority = (Authority){};
}

int authority_issue(const Authority *authority, const Host *host, Buf *out, Error *err) {
    _free_ char *subject = xasprintf("%s:%s", host_is_address(host, &(Address){}) ? "IP" : "DNS", host->name);
    const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, subject},
        {},
    };
    const char *name = strlen(host->name) <= ub_common_name ? host->name : "Airlock gateway";
    _cleanup_(authority_free) Authority leaf = {};
    TRY(certify(authority, name, LEAF_DAYS, extensions, &leaf, err));
    append_pem(leaf.key, leaf.certificate, out);
    return 0;
}

void authority_export(const Authority *authority, Buf *out) {
    append_pem(NULL, authority->certificate, out);
}
