/* One sandbox's secrets, and the setting of them on its requests. Nothing here waits, and what it returns
 * is valid only until the caller next does. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "gateway/redact/redactor.h"
#include "http/method_override.h"
#include "policy/policy.h"
#include "secret/secret.h"

enum {
    MAX_CREDENTIALS_AT_ONCE = 16
};

typedef struct {
    char name[SECRET_MAX_NAME + 1], version[33];
    Destinations destinations;
    Strv keeps;         /* the guest's own credentials that may go along with it, by name */
    char *value;        /* NULL until the vault has been asked, for one that comes from a source */
    usec_t fresh_until; /* then the vault is asked again */
    usec_t expires;     /* on the wall clock */
    usec_t next_report; /* of its use */
    bool is_retired;    /* replaced or removed, and kept since a server may still echo it */
} Credential;

typedef struct {
    Credential *items; /* oldest first */
    size_t count;
    uint64_t changes;
} Credentials;

/* From the vault's descriptions, each with its "value" if that is fixed. */
int credentials_load(Credentials *credentials, const json_t *secrets, Error *err);
void credentials_free(Credentials *credentials);

/* NULL unless it is current, and the policy names it. */
Credential *credentials_find(const Credentials *credentials, const Policy *policy, const char *name);

void credentials_renew(Credentials *credentials, Credential *credential, const char *value, usec_t fresh_for);

/* The one for whose sake that host's cookies are kept, or NULL; see jar.h. */
Credential *credentials_find_keeper(const Credentials *credentials, const Policy *policy, const Host *host,
                                    uint16_t port);

static inline bool credential_is_profile(const Credential *credential) {
    return credential->destinations.items[0].form == FORM_COOKIES;
}

/* Whether one that the policy names goes to that host and port, or went there before it was changed. */
bool credentials_need_inspection(const Credentials *credentials, const Policy *policy, const Host *host,
                                 uint16_t port);

/* Every form in which any has been sent to `host`. */
void credentials_add_needles(const Credentials *credentials, const Host *host, SecretMatcher *matcher);

/* One that goes to `host`, and that could not be scrubbed as its value has yet to be fetched. */
Credential *credentials_find_unknown(const Credentials *credentials, const Policy *policy, const Host *host);

typedef struct {
    struct {
        Credential *credential;
        const Destination *destination;
    } items[MAX_CREDENTIALS_AT_ONCE];
    size_t count;
    bool is_withheld; /* the request asks to be echoed, so their places are only emptied */

    /* The request may reach a secret's destination, so the guest's own credentials must go, but for those
     * that one of these secrets keeps. A login leaves the guest its cookies. */
    const Credential *reached[MAX_CREDENTIALS_AT_ONCE];
    size_t n_reached;
    bool drops_cookies;
} Choice;

/* For each place in the request, the secret with the most specific destination. */
Choice credentials_choose(const Credentials *credentials, const Policy *policy, const Host *host,
                          uint16_t port, const HttpHead *request, const Overrides *body);

/* Leaves out each login for whose field the body has no place. */
void choice_fit_body(Choice *choice, const HttpHead *request, Str body);

/* Removes the headers and query parameters with which the guest could sign in as someone else, and appends
 * their names to `dropped`. Cookies are left to the caller, as some may stand for kept ones. */
void choice_drop_others(const Choice *choice, HttpHead *request, Strv *dropped);

/* For a request that is about to go over verified TLS. Replaces what the guest put in each place. `body`
 * is whole if a login or a signature needs it; if that has to change, the new one is left in `filled`. */
int credentials_apply(const Choice *choice, HttpHead *request, Str body, Buf *filled, Error *err);

/* Whether any method that it may stand for is TRACE. */
bool request_asks_for_echo(const HttpHead *request, const Overrides *body);
