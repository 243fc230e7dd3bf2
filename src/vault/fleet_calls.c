#include "vault/fleet_calls.h"

#include <openssl/x509v3.h>

#include "base/alloc.h"
#include "policy/policy.h"
#include "vault/own_source.h"

enum {
    CERTIFICATE_DAYS = 30 /* each is renewed daily */
};

static int require_fleet(const Vault *vault, Error *err) {
    return vault->fleet_ca.key ? 0 : fail(err, -EOPNOTSUPP, "this vault is not a fleet's");
}

static Str key_in(const Message *request) {
    return str_from(json_text(request->body, "key"));
}

int fleet_certify_machine(void *context, Message *request, Message *reply, Error *err) {
    const Vault *vault = context;
    const char *name = json_text(request->body, "name");
    _buf_ Buf ca = {}, certificate = {};
    TRY(require_fleet(vault, err));
    if (*name)
        TRY(certificate_issue_to_machine(&vault->fleet_ca, name, CERTIFICATE_DAYS, key_in(request),
                                         &certificate, err));
    ca_export(&vault->fleet_ca, &ca);
    reply->body = json_pack("{ss, ss}", "pem", buf_cstr(&ca), "certificate", buf_cstr(&certificate));
    return 0;
}

int fleet_certify_api(void *context, Message *request, Message *reply, Error *err) {
    const Vault *vault = context;
    _key_pair_ KeyPair server = {};
    _buf_ Buf pem = {};
    TRY(require_fleet(vault, err));
    TRY(certificate_issue(&vault->fleet_ca, "Airlock server", json_text(request->body, "names"),
                          CERTIFICATE_DAYS, &server, err));
    key_pair_append(&pem, &server);
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}

int fleet_delegate(void *context, Message *request, Message *reply, Error *err) {
    const Vault *vault = context;
    _free_ char *name = xasprintf("Airlock node CA %.40s", json_text(request->body, "name"));
    _buf_ Buf certificate = {};
    TRY(require_fleet(vault, err));
    if (X509_get_pathlen(vault->ca.certificate) != 0)
        TRY(certificate_delegate(&vault->ca, name, CERTIFICATE_DAYS, key_in(request), &certificate, err));
    reply->body = json_pack("{ss}", "certificate", buf_cstr(&certificate));
    return 0;
}

static SecretId id_in(const Message *request) {
    return (SecretId){json_text(request->body, "tenant"), json_text(request->body, "name")};
}

int fleet_list_secrets(void *vault, Message *request, Message *reply, Error *err) {
    _strv_ Strv names = {};
    TRY(require_fleet(vault, err));
    TRY(json_to_strv(json_object_get(request->body, "names"), "names", POLICY_MAX_RULES, &names, err));
    return own_source.list(vault, NULL, id_in(request).tenant, &names, &reply->body, err);
}

int fleet_get_value(void *vault, Message *request, Message *reply, Error *err) {
    return require_fleet(vault, err) ?: own_source.value(vault, NULL, id_in(request), &reply->body, err);
}

int fleet_note_use(void *vault, Message *request, Message *reply, Error *err) {
    TRY(require_fleet(vault, err));
    own_source.note_use(NULL, id_in(request));
    return 0;
}

int fleet_sign(void *vault, Message *request, Message *reply, Error *err) {
    TRY(require_fleet(vault, err));
    return own_source.sign(vault, NULL, id_in(request), json_object_get(request->body, "sign_in"),
                           &reply->body, err);
}

int fleet_issue_leaf(void *vault, Message *request, Message *reply, Error *err) {
    _buf_ Buf pem = {};
    Host host;
    TRY(require_fleet(vault, err));
    TRY(host_parse(str_from(json_text(request->body, "host")), &host, err));
    TRY(own_source.issue(vault, &host, &pem, err));
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}
