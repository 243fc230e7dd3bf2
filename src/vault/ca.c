#include "vault/ca.h"

#include "base/alloc.h"
#include "base/fs.h"

enum {
    LEAF_DAYS = 30
};

static int create(const MasterKey *master, Error *err) {
    _key_pair_ KeyPair ca = {};
    char name[ub_common_name + 1] = "";
    TRY(certificate_create_ca("Airlock gateway CA", &ca, err));
    X509_NAME_get_text_by_NID(X509_get_subject_name(ca.certificate), NID_commonName, name, sizeof(name));

    _buf_ Buf pem = {};
    json_auto_t *public = json_pack("{ss}", "name", name);
    key_pair_append(&pem, &ca);
    return encrypted_file_write(master, CA_FILE, public, buf_str(&pem), err);
}

int ca_load(const MasterKey *master, KeyPair *ret, Error *err) {
    if (!path_exists(CA_FILE))
        TRY(create(master, err));

    _buf_ Buf pem = {};
    json_auto_t *public = NULL;
    TRY(encrypted_file_read(master, CA_FILE, &public, &pem, err));
    return key_pair_parse(buf_str(&pem), ret) ? 0 : fail_tls(err, "cannot read the certificate authority");
}

int ca_issue(const KeyPair *ca, const Host *host, Buf *out, Error *err) {
    _free_ char *subject = xasprintf("%s:%s", host_is_address(host, &(Address){}) ? "IP" : "DNS", host->name);
    const char *name = strlen(host->name) <= ub_common_name ? host->name : "Airlock gateway";
    _key_pair_ KeyPair leaf = {};
    TRY(certificate_issue(ca, name, subject, LEAF_DAYS, &leaf, err));
    key_pair_append(out, &leaf);
    return 0;
}

void ca_export(const KeyPair *ca, Buf *out) {
    certificate_append(out, ca->certificate);
}
