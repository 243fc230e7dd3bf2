#include "vault/ca.h"

#include "base/alloc.h"
#include "base/fs.h"

enum {
    LEAF_DAYS = 30
};

static int create_if_missing(const MasterKey *master, const char *path, const char *prefix, Error *err) {
    _vault_locked_ bool held = TRY(vault_lock(err));
    _key_pair_ KeyPair ca = {};
    char name[ub_common_name + 1] = "";
    if (TRY(vault_file_exists(path, err)))
        return 0;
    TRY(certificate_create_ca(prefix, vault_is_shared() && streq(path, CA_FILE), &ca, err));
    X509_NAME_get_text_by_NID(X509_get_subject_name(ca.certificate), NID_commonName, name, sizeof(name));

    _buf_ Buf pem = {};
    json_auto_t *public = json_pack("{ss}", "name", name);
    key_pair_append(&pem, &ca);
    return encrypted_file_write(master, path, public, buf_str(&pem), err);
}

static int load(const MasterKey *master, const char *path, const char *prefix, KeyPair *ret, Error *err) {
    _buf_ Buf pem = {};
    json_auto_t *public = NULL;
    TRY(create_if_missing(master, path, prefix, err));
    TRY(encrypted_file_read(master, path, &public, &pem, err));
    return key_pair_parse(buf_str(&pem), ret) ? 0 : fail_tls(err, "cannot read the certificate authority");
}

int ca_load(const MasterKey *master, KeyPair *ret, Error *err) {
    return load(master, CA_FILE, "Airlock gateway CA", ret, err);
}

int fleet_ca_load(const MasterKey *master, KeyPair *ret, Error *err) {
    return load(master, FLEET_CA_FILE, "Airlock fleet CA", ret, err);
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
