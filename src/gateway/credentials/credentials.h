/* The secrets that the vault has given to this sandbox's gateway. inject.h puts them into requests.
 *
 * A secret that is replaced or removed is retired, not forgotten: it is never sent again, but is still
 * redacted, since a server may have stored it.
 *
 * Nothing here yields. The table owns every Credential, and a pointer to one is valid only until the
 * caller next yields. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "gateway/redact/matcher.h"
#include "policy/policy.h"
#include "secret/secret.h"

typedef struct {
    char name[SECRET_MAX_NAME + 1], version[33];
    Destinations destinations;
    Strv keeps;                     /* names of the guest's own credentials that may be sent with it */
    char *value;                    /* for a dynamic secret, NULL until it has been fetched from the vault */
    usec_t fresh_until;             /* after this, the value is fetched again */
    usec_t expires;                 /* on the wall clock */
    usec_t next_report;             /* when the vault is next told that it is in use */
    json_t *public_key, *host_keys; /* of an SSH key, which has no value here; see vault/secrets.h */
    bool tls_is_optional;
    bool is_retired;
} Credential;

typedef struct {
    Credential *items; /* oldest first */
    size_t count;
    uint64_t changes; /* goes up with each change */
} Credentials;

/* Takes the vault's list of secrets, in which the static ones have a "value". Retires all others. */
int credentials_load(Credentials *credentials, const json_t *secrets, Error *err);
void credentials_free(Credentials *credentials);

/* Returns NULL unless the secret is usable. */
Credential *credentials_find(const Credentials *credentials, const Policy *policy, const char *name);

/* Sets a dynamic secret's value, and retires the old one. Invalidates all pointers into the table. */
void credentials_renew(Credentials *credentials, Credential *credential, const char *value, usec_t fresh_for);

/* The login secret or profile that owns the host's cookies, or NULL. See secret/cookie_jar.h. */
Credential *credentials_find_cookie_owner(const Credentials *credentials, const Policy *policy,
                                          const Host *host, uint16_t port);

static inline bool credential_is_profile(const Credential *credential) {
    return credential->destinations.items[0].form == FORM_PROFILE;
}

/* The protocol of the secret with which the gateway signs in at that host and port, or else PROTOCOL_HTTP.
 * The most specific destination decides. */
Protocol credentials_protocol(const Credentials *credentials, const Policy *policy, const Host *host,
                              uint16_t port, bool counts_retired);

/* Whether a secret that the policy names is put into requests to that host and port, or was before it was
 * retired. */
bool credentials_need_inspection(const Credentials *credentials, const Policy *policy, const Host *host,
                                 uint16_t port);

/* Adds each secret that goes to `host`, in every encoding in which it is sent. */
void credentials_add_to_matcher(const Credentials *credentials, const Host *host, SecretMatcher *matcher);

/* A secret that goes to `host` but cannot be redacted yet, as its value has not been fetched. Or NULL. */
Credential *credentials_find_unfetched(const Credentials *credentials, const Policy *policy,
                                       const Host *host);

/* Whether it is not retired, and the policy names it. */
bool credential_is_usable(const Credential *credential, const Policy *policy);

/* Appends `value` as it appears in a request to that destination. */
void credential_encode(const Destination *destination, Str value, Buf *out);
