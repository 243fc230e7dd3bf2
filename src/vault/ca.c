#include "vault/ca.h"

#include "base/alloc.h"
#include "base/fs.h"

enum {
    LEAF_DAYS = 30
};

static int create(const MasterKey *master, Error *err) {
    _key_pair_ KeyPair authority = {};
    char name[ub_common_name + 1] = "";
    TRY(certificate_create_ca("Airlock gateway CA", &authority, err));
    X509_NAME_get_text_by_NID(X509_get_subject_name(authority.certificate), NID_commonName, name,
                              sizeof(name));

    _buf_ Buf pem = {};
    json_auto_t *public = json_pack("{ss}", "name", name);
    key_pair_append(&pem, &authority);
    return sealed_write(master, AUTHORITY_FILE, public, buf_str(&pem), err);
}

int authority_load(const MasterKey *master, Authority *ret, Error *err) {
    if (!path_exists(AUTHORITY_FILE))
        TRY(create(master, err));

    _buf_ Buf pem = {};
    json_auto_t *public = NULL;
    TRY(sealed_read(master, AUTHORITY_FILE, &public, &pem, err));
    return key_pair_parse(buf_str(&pem), ret) ? 0 : fail_tls(err, "cannot read the certificate authority");
}

void authority_free(Authority *authority) {
    key_pair_free(authority);
}

int authority_issue(const Authority *authority, const Host *host, Buf *out, Error *err) {
    _free_ char *subject = xasprintf("%s:%s", host_is_address(host, &(Address){}) ? "IP" : "DNS", host->name);
    const char *name = strlen(host->name) <= ub_common_name ? host->name : "Airlock gateway";
    _key_pair_ KeyPair leaf = {};
    TRY(certificate_issue(authority, name, subject, LEAF_DAYS, &leaf, err));
    key_pair_append(out, &leaf);
    return 0;
}

void authority_export(const Authority *authority, Buf *out) {
    certificate_append(out, authority->certificate);
}
