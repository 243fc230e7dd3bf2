#include "gateway/credentials/vault_calls.h"

#include "base/alloc.h"

#define REPORT_TIMEOUT (5 * SEC)
#define REPORT_INTERVAL (10 * SEC)

int credential_check_expiry(const Credential *credential, Error *err) {
    if (clock_wall() < credential->expires)
        return 0;
    return fail(err, -EKEYEXPIRED, "the secret %s has expired; store it again with `airlock secret set`",
                credential->name);
}

int credential_check_vault(const Gateway *gateway, const Credential *credential, Error *err) {
    if (gateway->has_credentials)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "the secret %s is unavailable while the vault is not running; try again", credential->name);
}

int credential_fetch(Gateway *gateway, const Credential *credential, Error *err) {
    _message_ Message reply = {};
    _free_ char *name = xstrdup(credential->name);
    if (rpc_call(gateway->vault, "value", &(Message){.body = json_pack("{ss}", "name", name)}, &reply,
                 VALUE_TIMEOUT, err) < 0)
        return fail_context(err, -EIO, "cannot get the secret %s", name);

    /* Discard the value if the secret was replaced meanwhile, as its destinations may differ. */
    Credential *current = credentials_find(&gateway->credentials, &gateway->policy, name);
    if (current && streq(current->version, json_text(reply.body, "version")))
        credentials_renew(&gateway->credentials, current, json_text(reply.body, "value"),
                          (usec_t)json_integer_value(json_object_get(reply.body, "fresh_for")));
    return 0;
}

int credential_report_use(Gateway *gateway, Credential *credential) {
    if (clock_now() < credential->next_report)
        return 0;
    credential->next_report = after(REPORT_INTERVAL);
    rpc_call(gateway->vault, "used", &(Message){.body = json_pack("{ss}", "name", credential->name)}, NULL,
             REPORT_TIMEOUT, NULL);
    return 1;
}
