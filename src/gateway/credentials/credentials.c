#include "gateway/credentials/credentials.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"

enum {
    MAX_RETIRED = 8, /* for each name */
    MAX_KEPT = 4 * POLICY_MAX_SECRETS,
};

static void credential_free(Credential *credential) {
    destinations_free(&credential->destinations);
    strv_free(&credential->keeps);
    free_wiped(credential->value);
    json_decref(credential->public_key);
    json_decref(credential->host_keys);
}

static void forget_oldest(Credentials *credentials) {
    size_t kept = 0, total = credentials->count;
    for (size_t i = 0; i < total; i++) {
        Credential *credential = &credentials->items[i];
        size_t newer = 0;
        for (size_t j = i + 1; j < total; j++)
            newer += streq(credentials->items[j].name, credential->name);
        if (credential->is_retired && (newer > MAX_RETIRED || total - (i - kept) > MAX_KEPT))
            credential_free(credential);
        else
            credentials->items[kept++] = *credential;
    }
    credentials->count = kept;
    credentials->changes++;
}

static int add(Credentials *credentials, const json_t *secret, Error *err) {
    const char *value = json_string_value(json_object_get(secret, "value"));
    Credential *credential = APPEND(credentials->items, credentials->count);
    *credential = (Credential){
        .value = value ? xstrdup(value) : NULL,
        .fresh_until = value ? NEVER : 0,
        .expires = secret_expiry(secret),
        .public_key = json_incref(json_object_get(secret, "public_key")),
        .host_keys = json_incref(json_object_get(secret, "host_keys")),
        .tls_is_optional = streq(json_text(secret, "tls"), "optional"),
        .is_retired = true,
    };
    STR_COPY(credential->name, str_from(json_text(secret, "name")));
    STR_COPY(credential->version, str_from(json_text(secret, "version")));
    TRY(destinations_parse(json_object_get(secret, "to"), &credential->destinations, err));
    TRY(kept_names_parse(json_object_get(secret, "keep"), &credential->keeps, err));
    credential->is_retired = false;
    return 0;
}

int credentials_load(Credentials *credentials, const json_t *secrets, Error *err) {
    size_t i, known = credentials->count;
    const json_t *secret;
    for (i = 0; i < known; i++)
        credentials->items[i].is_retired = true;
    json_array_foreach(secrets, i, secret) {
        size_t same = known;
        while (same > 0 && !streq(credentials->items[same - 1].version, json_text(secret, "version")))
            same--;
        if (same > 0)
            credentials->items[same - 1].is_retired = false;
        else
            TRY(add(credentials, secret, err));
    }
    forget_oldest(credentials);
    return 0;
}

void credentials_free(Credentials *credentials) {
    for (size_t i = 0; i < credentials->count; i++)
        credential_free(&credentials->items[i]);
    free(credentials->items);
    *credentials = (Credentials){};
}

bool credential_is_usable(const Credential *credential, const Policy *policy) {
    return !credential->is_retired && strv_contains(&policy->secrets, credential->name);
}

Credential *credentials_find(const Credentials *credentials, const Policy *policy, const char *name) {
    for (size_t i = 0; i < credentials->count; i++)
        if (streq(credentials->items[i].name, name) && credential_is_usable(&credentials->items[i], policy))
            return &credentials->items[i];
    return NULL;
}

void credentials_renew(Credentials *credentials, Credential *credential, const char *value,
                       usec_t fresh_for) {
    credential->fresh_until = after(fresh_for);
    if (credential->value && streq(credential->value, value))
        return;

    Credential renewed = *credential;
    size_t count = credential->destinations.count;
    renewed.value = xstrdup(value);
    renewed.destinations.items = memcpy(xcalloc(count, sizeof(Destination)), credential->destinations.items,
                                        count * sizeof(Destination));
    credential->keeps = (Strv){};
    credential->public_key = credential->host_keys = NULL;
    credential->is_retired = true;
    *APPEND(credentials->items, credentials->count) = renewed;
    forget_oldest(credentials);
}

static bool keeps_cookies(const Credential *credential, const Host *host, uint16_t port) {
    FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
        if (destination_keeps_cookies(destination, host, port))
            return true;
    return false;
}

/* Profiles come first, and then the order is by name, so that a restarted gateway chooses the same owner. */
static bool outranks(const Credential *a, const Credential *b) {
    return credential_is_profile(a) != credential_is_profile(b) ? credential_is_profile(a)
                                                                : strcmp(a->name, b->name) < 0;
}

Credential *credentials_find_cookie_owner(const Credentials *credentials, const Policy *policy,
                                          const Host *host, uint16_t port) {
    Credential *owner = NULL;
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        if (keeps_cookies(credential, host, port) && credential_is_usable(credential, policy) &&
            clock_wall() < credential->expires && (!owner || outranks(credential, owner)))
            owner = credential;
    return owner;
}

Protocol credentials_protocol(const Credentials *credentials, const Policy *policy, const Host *host,
                              uint16_t port, bool counts_retired) {
    const Destination *best = NULL;
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
            if (destination->protocol != PROTOCOL_HTTP && destination_covers_host(destination, host, port) &&
                (counts_retired || credential_is_usable(credential, policy)) &&
                (!best || pattern_specificity(&destination->pattern) > pattern_specificity(&best->pattern)))
                best = destination;
    return best ? best->protocol : PROTOCOL_HTTP;
}

bool credentials_need_inspection(const Credentials *credentials, const Policy *policy, const Host *host,
                                 uint16_t port) {
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
            if (destination->protocol == PROTOCOL_HTTP &&
                (destination_covers_host(destination, host, port) ||
                 destination_keeps_cookies(destination, host, port)) &&
                strv_contains(&policy->secrets, credential->name))
                return true;
    return false;
}

void credential_encode(const Destination *destination, Str value, Buf *out) {
    _buf_ Buf pair = {};
    if (destination->form == FORM_BASIC) {
        buf_printf(&pair, "%s:", destination->argument);
        buf_append(&pair, value);
        base64_encode(out, buf_str(&pair));
    } else {
        (destination->form == FORM_QUERY ? url_encode : buf_append)(out, value);
    }
}

static Str unpadded(Str base64) {
    while (str_strip_suffix(&base64, STR("="))) {
    }
    return base64;
}

static void add_patterns(const Credential *credential, const Destination *destination,
                         SecretMatcher *matcher) {
    _free_ char *name = xasprintf(SECRET_PLACEHOLDER "%s", credential->name);
    _buf_ Buf sent = {}, sent_placeholder = {};
    Str value = str_from(credential->value), placeholder = str_from(name);
    AwsKeys keys;
    if (destination->form == FORM_AWS && aws_keys_parse(value, &keys, NULL) == 0) {
        /* The secret key is never sent, and searching for it would only help a guest to guess it. */
        matcher_add(matcher, keys.token, placeholder);
        matcher_add(matcher, keys.id.len < SECRET_MIN_SAFE ? STR("") : keys.id, placeholder);
        return;
    }
    credential_encode(destination, value, &sent);
    credential_encode(destination, placeholder, &sent_placeholder);
    matcher_add(matcher, value, placeholder);
    matcher_add(matcher, buf_str(&sent), buf_str(&sent_placeholder));
    matcher_add(matcher, unpadded(buf_str(&sent)), unpadded(buf_str(&sent_placeholder)));
}

static bool goes_to(const Credential *credential, const Host *host) {
    FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
        if (destination->protocol == PROTOCOL_HTTP && destination->form != FORM_PROFILE &&
            (pattern_matches_same_owner(&destination->pattern, host) ||
             destination_keeps_cookies(destination, host, destination->port)))
            return true;
    return false;
}

void credentials_add_to_matcher(const Credentials *credentials, const Host *host, SecretMatcher *matcher) {
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        if (credential->value && goes_to(credential, host))
            FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
                add_patterns(credential, destination, matcher);
}

Credential *credentials_find_unfetched(const Credentials *credentials, const Policy *policy,
                                       const Host *host) {
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        if (!credential->value && clock_now() >= credential->fresh_until &&
            credential_is_usable(credential, policy) && goes_to(credential, host))
            return credential;
    return NULL;
}
