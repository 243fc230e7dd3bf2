/* Puts secrets into a request, and removes the guest's own credentials from it.
 *
 * Each destination of a secret names a target: a header, a query parameter or a form field. The gateway
 * sets the target itself. It does not search for the placeholder, so a placeholder anywhere else is sent
 * unchanged. Nothing here yields. */
#pragma once

#include "gateway/credentials/credentials.h"
#include "http/method_override.h"

enum {
    MAX_CREDENTIALS_AT_ONCE = 16
};

/* The secrets for one request. It points into the Credentials, and is valid until the caller next yields. */
typedef struct {
    struct {
        Credential *credential;
        const Destination *destination;
    } items[MAX_CREDENTIALS_AT_ONCE];
    size_t count;
    bool is_withheld; /* the request may be a TRACE, so the targets are cleared but not set */

    /* The secrets whose destinations the request might reach. If there are any, the guest's own
     * credentials are removed, except those that one of these secrets keeps. A login alone does not remove
     * the guest's cookies. */
    const Credential *reached[MAX_CREDENTIALS_AT_ONCE];
    size_t n_reached;
    bool drops_cookies;
} Injection;

/* Chooses, for each target, the secret with the most specific destination. */
Injection injection_plan(const Credentials *credentials, const Policy *policy, const Host *host,
                         uint16_t port, const HttpHead *request, const Overrides *body);

/* Leaves out each login whose form field is not in the body. */
void injection_fit_body(Injection *injection, const HttpHead *request, Str body);

/* Removes the headers and query parameters with which the guest could sign in as someone else, and appends
 * their names to `dropped`. Cookies are left to the caller, as some may be placeholders. */
void injection_drop_guest_credentials(const Injection *injection, HttpHead *request, Strv *dropped);

/* Sets each target, replacing whatever the guest put there. Call it only for a request that goes over
 * verified TLS. `body` must be complete for a login or a signature. If the body changes, the new one is
 * left in `filled`. */
int injection_apply(const Injection *injection, HttpHead *request, Str body, Buf *filled, Error *err);

/* Whether a server might take the request for TRACE or TRACK, and so send its headers back. */
bool request_is_trace(const HttpHead *request, const Overrides *body);
