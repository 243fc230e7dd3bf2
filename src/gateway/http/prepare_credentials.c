/* An Injection points into the credentials, which can change at any yield. So the work is a loop: plan the
 * injection, get one thing that is missing, and plan again. It ends after a pass that did not have to
 * wait. */
#include "gateway/http/prepare_credentials.h"

#include "gateway/credentials/aws_sigv4.h"
#include "gateway/credentials/vault_calls.h"
#include "gateway/http/authorize.h"

#define BODY_WAIT (5 * MINUTE)

enum {
    MAX_SIGNED_BODY = 16 * MIB,
    MAX_READ_FOR_TRACE = 1 * MIB,
    MAX_FORM = 256 * KIB,
    MAX_STEPS = 4 * MAX_CREDENTIALS_AT_ONCE + POLICY_MAX_SECRETS,
};

static Injection plan(const Exchange *exchange) {
    const Flow *flow = exchange->flow;
    if (!flow->guest.tls)
        return (Injection){};
    return injection_plan(&flow->gateway->credentials, &flow->gateway->policy, &flow->host, flow->port,
                          exchange->request, &exchange->overrides);
}

static Credential *find_cookie_owner(const Flow *flow) {
    const Gateway *gateway = flow->gateway;
    return flow->guest.tls ? credentials_find_cookie_owner(&gateway->credentials, &gateway->policy,
                                                           &flow->host, flow->port)
                           : NULL;
}

static int read_signed_body(Exchange *exchange, Error *err) {
    TRY(exchange_read_body(exchange, MAX_SIGNED_BODY, after(BODY_WAIT), err));
    if (!exchange->has_whole_body)
        return fail(err, -EACCES,
                    "the signature needs the whole body, which is endless or exceeds 16 MiB; send its digest "
                    "in x-amz-content-sha256");
    return 0;
}

/* Each of the following returns 1 if it yielded, after which the injection must be planned again. */

static int prepare_secret(Exchange *exchange, Credential *credential, const Destination *destination,
                          Error *err) {
    Gateway *gateway = exchange->flow->gateway;
    TRY(credential_check_expiry(credential, err));
    TRY(credential_check_vault(gateway, credential, err));
    if (destination->form == FORM_AWS && TRY(aws_check(exchange->request, destination, err)) &&
        !exchange->has_whole_body)
        return read_signed_body(exchange, err) ?: 1;
    if (!credential->value || credential->fresh_until < exchange->began)
        return credential_fetch(gateway, credential, err) ?: 1;
    return credential_report_use(gateway, credential);
}

/* A body that is too long or too slow to be a sign-in form is passed on unchanged. */
static int prepare_form(Exchange *exchange, Injection *injection, Error *err) {
    FOR_EACH_OF(item, injection->items, injection->count) {
        if (item->destination->form == FORM_LOGIN && !exchange->has_read_form) {
            exchange->has_read_form = true;
            return exchange_read_body(exchange, MAX_FORM, after(BODY_WAIT), err) ?: 1;
        }
    }
    bool is_usable = exchange->has_whole_body && buf_len(&exchange->body) <= MAX_FORM;
    injection_fit_body(injection, exchange->request, is_usable ? buf_str(&exchange->body) : STR(""));
    return 0;
}

/* A short body is checked for `_method=TRACE`. Uploads and streams cannot wait for that, so forward.c also
 * refuses a response that answers a TRACE. */
static int prepare_method(Exchange *exchange, const Injection *injection, Error *err) {
    const HttpHead *request = exchange->request;
    bool is_short =
        exchange->has_whole_body || (request->has_length && request->length <= MAX_READ_FOR_TRACE);
    if (exchange->has_read_overrides || !is_short || !overrides_may_be_in_body(request, STR("")) ||
        (injection->count == 0 && !find_cookie_owner(exchange->flow)))
        return 0;
    TRY(exchange_read_overrides(exchange, err));

    /* The policy may have changed while the body was being read. */
    TRY(exchange_recheck_policy(exchange, err));
    return exchange_recheck_credentials(exchange, err) ?: 1;
}

static int prepare_cookies(Exchange *exchange, Error *err) {
    const Flow *flow = exchange->flow;
    Credential *owner = find_cookie_owner(flow);
    exchange->jar_request = (JarRequest){&flow->host, flow->port, exchange->request, .now = clock_wall()};
    if (!owner)
        return 0;
    TRY(credential_check_vault(flow->gateway, owner, err));
    TRY(cookies_check_room(&flow->gateway->cookies, err));
    STR_COPY(exchange->jar_request.owner, str_from(owner->version));
    exchange->jar_request.has_profile = credential_is_profile(owner);
    return exchange->jar_request.has_profile ? credential_report_use(flow->gateway, owner) : 0;
}

/* A host may still hold a value that it was sent before this gateway started, so fetch the secret for
 * redaction even if this request does not use it. Returns whether it yielded. */
static bool fetch_for_redaction(const Flow *flow) {
    Credential *unknown =
        credentials_find_unfetched(&flow->gateway->credentials, &flow->gateway->policy, &flow->host);
    if (!unknown)
        return false;
    unknown->fresh_until = after(VALUE_TIMEOUT);
    credential_fetch(flow->gateway, unknown, &(Error){});
    return true;
}

int exchange_prepare_credentials(Exchange *exchange, Injection *ret, Error *err) {
    for (unsigned step = 0; step < MAX_STEPS; step++) {
        TRY(fiber_maybe_yield());
        *ret = plan(exchange);
        int waited = TRY(prepare_form(exchange, ret, err) ?: prepare_method(exchange, ret, err) ?: prepare_cookies(exchange, err));
        for (size_t i = 0; i < ret->count && !ret->is_withheld && !waited; i++)
            waited = TRY(prepare_secret(exchange, ret->items[i].credential, ret->items[i].destination, err));
        if (!waited && !fetch_for_redaction(exchange->flow))
            return 0;
    }
    return fail(err, -EIO, "the request's secrets keep changing; try again");
}

int exchange_recheck_credentials(const Exchange *exchange, Error *err) {
    const Credential *owner = exchange->jar_request.owner[0] ? find_cookie_owner(exchange->flow) : NULL;
    if (exchange->jar_request.owner[0] && (!owner || !streq(owner->version, exchange->jar_request.owner)))
        return fail(
            err, -EACCES,
            "the login or the profile for this site has expired, changed or been withdrawn; sign in again");

    Injection injection = exchange->secrets.count ? plan(exchange) : (Injection){};
    for (size_t i = 0; i < exchange->secrets.count; i++) {
        size_t j = 0;
        while (j < injection.count && !streq(injection.items[j].credential->name, exchange->secrets.items[i]))
            j++;
        if (j == injection.count || credential_check_expiry(injection.items[j].credential, NULL) < 0)
            return fail(err, -EACCES,
                        "the secret %s, which this request was sent with, has expired or been withdrawn",
                        exchange->secrets.items[i]);
    }
    return 0;
}
