/* Having a request's credentials at hand. Without them it does not go out. */
#include "base/alloc.h"
#include "gateway/credentials/aws_sigv4.h"
#include "gateway/http/exchange.h"

#define VALUE_TIMEOUT (3 * MINUTE)
#define REPORT_TIMEOUT (5 * SEC)
#define REPORT_INTERVAL (10 * SEC)
#define BODY_WAIT (5 * MINUTE)

enum {
    MAX_SIGNED_BODY = 16 * MIB,
    MAX_READ_FOR_TRACE = 1 * MIB,
    MAX_FORM = 256 * KIB,
    MAX_STEPS = 4 * MAX_CREDENTIALS_AT_ONCE + POLICY_MAX_SECRETS,
};

static Choice choose(const Exchange *exchange) {
    const Flow *flow = exchange->flow;
    if (!flow->guest.tls)
        return (Choice){};
    return credentials_choose(&flow->gateway->credentials, &flow->gateway->policy, &flow->host, flow->port,
                              exchange->request, &exchange->overrides);
}

static Credential *find_keeper(const Flow *flow) {
    const Gateway *gateway = flow->gateway;
    return flow->guest.tls
               ? credentials_find_keeper(&gateway->credentials, &gateway->policy, &flow->host, flow->port)
               : NULL;
}

static int check_expiry(const Credential *credential, Error *err) {
    if (clock_wall() < credential->expires)
        return 0;
    return fail(err, -EKEYEXPIRED, "the secret %s has expired; store it again with `airlock secret set`",
                credential->name);
}

static int fetch_value(Gateway *gateway, const Credential *credential, Error *err) {
    _message_ Message reply = {};
    _free_ char *name = xstrdup(credential->name);
    if (rpc_call(gateway->vault, "value", &(Message){.body = json_pack("{ss}", "name", name)}, &reply,
                 VALUE_TIMEOUT, err) < 0)
        return fail_context(err, -EIO, "cannot get the secret %s", name);

    /* A value belongs with the destinations that it was stored with. */
    Credential *current = credentials_find(&gateway->credentials, &gateway->policy, name);
    if (current && streq(current->version, json_text(reply.body, "version")))
        credentials_renew(&gateway->credentials, current, json_text(reply.body, "value"),
                          (usec_t)json_integer_value(json_object_get(reply.body, "fresh_for")));
    return 0;
}

static int read_signed_body(Exchange *exchange, Error *err) {
    TRY(exchange_read_body(exchange, MAX_SIGNED_BODY, after(BODY_WAIT), err));
    if (!exchange->has_whole_body)
        return fail(err, -EACCES,
                    "the signature needs the whole body, which is endless or exceeds 16 MiB; send its digest "
                    "in x-amz-content-sha256");
    return 0;
}

static int check_vault(const Gateway *gateway, const Credential *credential, Error *err) {
    if (gateway->has_credentials)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "the secret %s is out of reach while the vault is not running; try again", credential->name);
}

/* Each of these returns 1 if it had to wait for something, after which the choice is void. */

static int report_use(Gateway *gateway, Credential *credential) {
    if (clock_now() < credential->next_report)
        return 0;
    credential->next_report = after(REPORT_INTERVAL);
    rpc_call(gateway->vault, "used", &(Message){.body = json_pack("{ss}", "name", credential->name)}, NULL,
             REPORT_TIMEOUT, NULL);
    return 1;
}

static int prepare(Exchange *exchange, Credential *credential, const Destination *destination, Error *err) {
    Gateway *gateway = exchange->flow->gateway;
    TRY(check_expiry(credential, err));
    TRY(check_vault(gateway, credential, err));
    if (destination->form == FORM_AWS && TRY(aws_check(exchange->request, destination, err)) &&
        !exchange->has_whole_body)
        return read_signed_body(exchange, err) ?: 1;
    if (!credential->value || credential->fresh_until < exchange->began)
        return fetch_value(gateway, credential, err) ?: 1;
    return report_use(gateway, credential);
}

/* A body that is too long or too slow for a sign-in passes as it is. */
static int prepare_form(Exchange *exchange, Choice *choice, Error *err) {
    FOR_EACH_OF(item, choice->items, choice->count) {
        if (item->destination->form == FORM_LOGIN && !exchange->has_sought_form) {
            exchange->has_sought_form = true;
            return exchange_read_body(exchange, MAX_FORM, after(BODY_WAIT), err) ?: 1;
        }
    }
    bool is_usable = exchange->has_whole_body && buf_len(&exchange->body) <= MAX_FORM;
    choice_fit_body(choice, exchange->request, is_usable ? buf_str(&exchange->body) : STR(""));
    return 0;
}

/* A short body is checked for `_method=TRACE`. Uploads and streams cannot wait for that, so forward.c also
 * refuses a response that answers a TRACE. */
static int prepare_method(Exchange *exchange, const Choice *choice, Error *err) {
    const HttpHead *request = exchange->request;
    bool is_short =
        exchange->has_whole_body || (request->has_length && request->length <= MAX_READ_FOR_TRACE);
    if (exchange->has_sought_overrides || !is_short || !overrides_may_be_in_body(request, STR("")) ||
        (choice->count == 0 && !find_keeper(exchange->flow)))
        return 0;
    TRY(exchange_read_overrides(exchange, err));
    return exchange_check(exchange, err) ?: 1; /* the policy may have changed while the body came */
}

static int prepare_visit(Exchange *exchange, Error *err) {
    const Flow *flow = exchange->flow;
    Credential *keeper = find_keeper(flow);
    exchange->visit = (JarRequest){&flow->host, flow->port, exchange->request, .now = clock_wall()};
    if (!keeper)
        return 0;
    TRY(check_vault(flow->gateway, keeper, err));
    TRY(cookies_check_room(&flow->gateway->cookies, err));
    STR_COPY(exchange->visit.keeper, str_from(keeper->version));
    exchange->visit.has_profile = credential_is_profile(keeper);
    return exchange->visit.has_profile ? report_use(flow->gateway, keeper) : 0;
}

/* The host may hold an echo from before this gateway's time. Returns whether it waited. */
static bool learn_for_scrubbing(const Flow *flow) {
    Credential *unknown =
        credentials_find_unknown(&flow->gateway->credentials, &flow->gateway->policy, &flow->host);
    if (!unknown)
        return false;
    unknown->fresh_until = after(VALUE_TIMEOUT);
    fetch_value(flow->gateway, unknown, &(Error){});
    return true;
}

int exchange_choose_credentials(Exchange *exchange, Choice *ret, Error *err) {
    for (unsigned step = 0; step < MAX_STEPS; step++) {
        TRY(fiber_maybe_yield());
        *ret = choose(exchange);
        int waited = TRY(prepare_form(exchange, ret, err) ?: prepare_method(exchange, ret, err) ?: prepare_visit(exchange, err));
        for (size_t i = 0; i < ret->count && !ret->is_withheld && !waited; i++)
            waited = TRY(prepare(exchange, ret->items[i].credential, ret->items[i].destination, err));
        if (!waited && !learn_for_scrubbing(exchange->flow))
            return 0;
    }
    return fail(err, -EIO, "the request's secrets keep changing; try again");
}

int exchange_check_credentials(const Exchange *exchange, Error *err) {
    const Credential *keeper = exchange->visit.keeper[0] ? find_keeper(exchange->flow) : NULL;
    if (exchange->visit.keeper[0] && (!keeper || !streq(keeper->version, exchange->visit.keeper)))
        return fail(
            err, -EACCES,
            "the login or the profile for this site has expired, changed or been withdrawn; sign in again");

    Choice choice = exchange->secrets.count ? choose(exchange) : (Choice){};
    for (size_t i = 0; i < exchange->secrets.count; i++) {
        size_t j = 0;
        while (j < choice.count && !streq(choice.items[j].credential->name, exchange->secrets.items[i]))
            j++;
        if (j == choice.count || check_expiry(choice.items[j].credential, NULL) < 0)
            return fail(err, -EACCES,
                        "the secret %s, which this request was sent with, has expired or been withdrawn",
                        exchange->secrets.items[i]);
    }
    return 0;
}
