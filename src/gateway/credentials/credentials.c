#include "gateway/credentials/credentials.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "gateway/credentials/aws_sigv4.h"
#include "http/form.h"
#include "http/url.h"
#include "secret/credential_names.h"

enum {
    MAX_RETIRED = 8, /* of one name */
    MAX_KEPT = 4 * POLICY_MAX_SECRETS,
};

static void credential_free(Credential *credential) {
    destinations_free(&credential->destinations);
    strv_free(&credential->keeps);
    free_wiped(credential->value);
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

static bool is_usable(const Credential *credential, const Policy *policy) {
    return !credential->is_retired && strv_contains(&policy->secrets, credential->name);
}

Credential *credentials_find(const Credentials *credentials, const Policy *policy, const char *name) {
    for (size_t i = 0; i < credentials->count; i++)
        if (streq(credentials->items[i].name, name) && is_usable(&credentials->items[i], policy))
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

/* Profiles first, and then by name, so that every gateway of a sandbox finds the same. */
static bool outranks(const Credential *a, const Credential *b) {
    return credential_is_profile(a) != credential_is_profile(b) ? credential_is_profile(a)
                                                                : strcmp(a->name, b->name) < 0;
}

Credential *credentials_find_keeper(const Credentials *credentials, const Policy *policy, const Host *host,
                                    uint16_t port) {
    Credential *keeper = NULL;
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        if (keeps_cookies(credential, host, port) && is_usable(credential, policy) &&
            clock_wall() < credential->expires && (!keeper || outranks(credential, keeper)))
            keeper = credential;
    return keeper;
}

bool credentials_need_inspection(const Credentials *credentials, const Policy *policy, const Host *host,
                                 uint16_t port) {
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
            if ((destination_covers_host(destination, host, port) ||
                 destination_keeps_cookies(destination, host, port)) &&
                strv_contains(&policy->secrets, credential->name))
                return true;
    return false;
}

/* `value` as it stands in the request. */
static void encode(const Destination *destination, Str value, Buf *out) {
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

static void add_needles(const Credential *credential, const Destination *destination,
                        SecretMatcher *matcher) {
    _free_ char *name = xasprintf(SECRET_PLACEHOLDER "%s", credential->name);
    _buf_ Buf sent = {}, stand_in = {};
    Str value = str_from(credential->value), placeholder = str_from(name);
    AwsKeys keys;
    if (destination->form == FORM_AWS && aws_keys_parse(value, &keys, NULL) == 0) {
        /* The secret key is never sent, and to search for it would only help a guest to guess it. */
        matcher_add(matcher, keys.token, placeholder);
        matcher_add(matcher, keys.id.len < SECRET_MIN_SAFE ? STR("") : keys.id, placeholder);
        return;
    }
    encode(destination, value, &sent);
    encode(destination, placeholder, &stand_in);
    matcher_add(matcher, value, placeholder);
    matcher_add(matcher, buf_str(&sent), buf_str(&stand_in));
    matcher_add(matcher, unpadded(buf_str(&sent)), unpadded(buf_str(&stand_in)));
}

static bool goes_to(const Credential *credential, const Host *host) {
    FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
        if (destination->form != FORM_COOKIES &&
            (pattern_matches_same_owner(&destination->pattern, host) ||
             destination_keeps_cookies(destination, host, destination->port)))
            return true;
    return false;
}

void credentials_add_needles(const Credentials *credentials, const Host *host, SecretMatcher *matcher) {
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        if (credential->value && goes_to(credential, host))
            FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
                add_needles(credential, destination, matcher);
}

Credential *credentials_find_unknown(const Credentials *credentials, const Policy *policy, const Host *host) {
    FOR_EACH_OF(credential, credentials->items, credentials->count)
        if (!credential->value && clock_now() >= credential->fresh_until && is_usable(credential, policy) &&
            goes_to(credential, host))
            return credential;
    return NULL;
}

static bool is_in_header(const Destination *destination) {
    return destination->form != FORM_QUERY && destination->form != FORM_LOGIN;
}

static Str place_of(const Destination *destination) {
    return destination->form == FORM_HEADER || !is_in_header(destination) ? str_from(destination->argument)
                                                                          : STR("Authorization");
}

static bool want_same_place(const Destination *a, const Destination *b) {
    return (a->form == b->form || (is_in_header(a) && is_in_header(b))) &&
           http_is_same_name(place_of(a), place_of(b));
}

static size_t precedence(const Destination *destination) {
    return pattern_specificity(&destination->pattern) * sizeof(destination->path) + strlen(destination->path);
}

static void offer(Choice *choice, Credential *credential, const Destination *destination) {
    size_t i = 0;
    while (i < choice->count && !want_same_place(choice->items[i].destination, destination))
        i++;
    if (i < choice->count ? precedence(destination) > precedence(choice->items[i].destination)
                          : i < COUNT(choice->items)) {
        choice->items[i].credential = credential;
        choice->items[i].destination = destination;
        choice->count = MAX(choice->count, i + 1);
    }
}

bool request_asks_for_echo(const HttpHead *request, const Overrides *body) {
    _strv_ Strv methods = {};
    http_list_methods(request, &methods);
    overrides_list(body, &methods);
    for (size_t i = 0; i < methods.count; i++)
        if (strcasecmp(methods.items[i], "TRACE") == 0 || strcasecmp(methods.items[i], "TRACK") == 0)
            return true;
    return false;
}

static bool covers_paths(const Destination *destination, const HttpHead *request) {
    if (!destination->path[0])
        return true;
    _strv_ Strv paths = {};
    bool covers = http_list_paths(request, &paths);
    for (size_t i = 0; covers && i < paths.count; i++)
        covers = destination_covers_path(destination, str_from(paths.items[i]));
    return covers;
}

static bool keeps(const Credential *credential, Str name) {
    for (size_t i = 0; i < credential->keeps.count; i++)
        if (http_is_same_name(str_from(credential->keeps.items[i]), name))
            return true;
    return false;
}

static bool choice_keeps(const Choice *choice, Str name) {
    for (size_t i = 0; i < choice->n_reached; i++)
        if (keeps(choice->reached[i], name))
            return true;
    return false;
}

static void note_reached(Choice *choice, const Credential *credential, const Destination *destination) {
    size_t count = choice->n_reached;
    if (count < COUNT(choice->reached) && (count == 0 || choice->reached[count - 1] != credential))
        choice->reached[choice->n_reached++] = credential;
    choice->drops_cookies |= destination->form != FORM_LOGIN;
}

Choice credentials_choose(const Credentials *credentials, const Policy *policy, const Host *host,
                          uint16_t port, const HttpHead *request, const Overrides *body) {
    Choice choice = {};
    FOR_EACH_OF(credential, credentials->items, credentials->count) {
        FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count) {
            if (destination->form == FORM_COOKIES || !destination_covers_host(destination, host, port) ||
                !is_usable(credential, policy))
                continue;
            bool is_covered = covers_paths(destination, request);
            if (is_covered && (destination->form != FORM_LOGIN || form_has_supported_type(request)))
                offer(&choice, credential, destination);
            if (is_covered || destination_may_be_reached(destination, request))
                note_reached(&choice, credential, destination);
        }
    }
    choice.is_withheld = choice.count > 0 && request_asks_for_echo(request, body);
    choice.drops_cookies &= !choice_keeps(&choice, STR("Cookie"));
    return choice;
}

void choice_fit_body(Choice *choice, const HttpHead *request, Str body) {
    size_t kept = 0;
    for (size_t i = 0; i < choice->count; i++) {
        const Destination *destination = choice->items[i].destination;
        if (destination->form != FORM_LOGIN || form_has(request, body, place_of(destination)))
            choice->items[kept++] = choice->items[i];
    }
    choice->count = kept;
}

/* Some servers split a query at ";" too. */
static void remove_parameters(HttpHead *request, bool (*is_unwanted)(Str name, void *context),
                              void *context) {
    _buf_ Buf target = {};
    buf_append(&target, url_path(request->target));
    size_t path_length = buf_len(&target);
    char separator = '&';
    bool has_changed = false;
    for (Str rest = url_query(request->target); rest.len > 0;) {
        size_t length = 0;
        while (length < rest.len && rest.ptr[length] != '&' && rest.ptr[length] != ';')
            length++;
        Str pair = str_head(rest, length), key, unused;
        _buf_ Buf plain = {};
        str_cut(pair, '=', &key, &unused);
        url_decode_form(&plain, key);
        bool is_kept = !is_unwanted(buf_str(&plain), context);
        if (is_kept)
            buf_printf(&target, "%c%.*s", buf_len(&target) == path_length ? '?' : separator, (int)pair.len,
                       pair.ptr);
        has_changed |= !is_kept;
        separator = (char)(is_kept && length < rest.len ? rest.ptr[length] : '&');
        rest = str_skip(rest, length + 1);
    }
    if (has_changed)
        request->target = http_keep(request, buf_str(&target));
}

static void add_parameter(HttpHead *request, Str name, Str value) {
    _buf_ Buf target = {};
    Str path = url_path(request->target), query = url_query(request->target);
    buf_printf(&target, "%.*s?%.*s%s%.*s=%.*s", (int)path.len, path.ptr, (int)query.len, query.ptr,
               query.len ? "&" : "", (int)name.len, name.ptr, (int)value.len, value.ptr);
    request->target = http_keep(request, buf_str(&target));
}

typedef struct {
    const Choice *choice;
    Strv *dropped;
} Dropping;

/* What is in a secret's own place is replaced later, and is not worth a record. */
static bool drops(Dropping *dropping, Str name, bool is_header) {
    const Choice *choice = dropping->choice;
    if (!(is_header ? header_is_credential : parameter_is_credential)(name) || choice_keeps(choice, name))
        return false;
    FOR_EACH_OF(item, choice->items, choice->count)
        if ((is_header ? is_in_header(item->destination) : item->destination->form == FORM_QUERY) &&
            str_equal_nocase(place_of(item->destination), name))
            return false;
    strv_add(dropping->dropped, name);
    return true;
}

static bool drops_parameter(Str name, void *dropping) {
    return drops(dropping, name, false);
}

void choice_drop_others(const Choice *choice, HttpHead *request, Strv *dropped) {
    Dropping dropping = {choice, dropped};
    size_t kept = 0;
    if (choice->n_reached == 0)
        return;
    FOR_EACH_OF(field, request->fields, request->n_fields)
        if (!drops(&dropping, field->name, true))
            request->fields[kept++] = *field;
    request->n_fields = kept;
    remove_parameters(request, drops_parameter, &dropping);
}

/* Some servers ignore case. */
static bool is_named(Str name, void *wanted) {
    return str_equal_nocase(name, *(Str *)wanted);
}

static void empty_place(const Destination *destination, HttpHead *request) {
    Str place = place_of(destination);
    if (destination->form == FORM_QUERY)
        remove_parameters(request, is_named, &place);
    else if (is_in_header(destination))
        http_remove_field(request, place);
}

static void fill_place(const Credential *credential, const Destination *destination, HttpHead *request) {
    _buf_ Buf value = {};
    buf_append(&value, destination->form == FORM_BEARER  ? STR("Bearer ")
                       : destination->form == FORM_BASIC ? STR("Basic ")
                                                         : STR(""));
    if (destination->scheme[0])
        buf_printf(&value, "%s ", destination->scheme);
    encode(destination, str_from(credential->value), &value);
    if (destination->form == FORM_QUERY)
        add_parameter(request, place_of(destination), buf_str(&value));
    else
        http_add_field(request, http_keep(request, place_of(destination)),
                       http_keep(request, buf_str(&value)));
}

static Str fill_field(const Credential *credential, const Destination *destination, HttpHead *request,
                      Str body, Buf *filled) {
    _buf_ Buf next = {};
    if (!form_set(request, body, place_of(destination), str_from(credential->value), &next))
        return body;
    buf_clear(filled);
    buf_move(filled, &next);
    return buf_str(filled);
}

int credentials_apply(const Choice *choice, HttpHead *request, Str body, Buf *filled, Error *err) {
    for (size_t i = 0; i < choice->count; i++)
        empty_place(choice->items[i].destination, request);
    if (choice->is_withheld)
        return 0;
    FOR_EACH_OF(item, choice->items, choice->count) {
        if (item->destination->form == FORM_LOGIN)
            body = fill_field(item->credential, item->destination, request, body, filled);
        else if (item->destination->form != FORM_AWS)
            fill_place(item->credential, item->destination, request);
    }

    /* Last, as it signs the others too. */
    for (size_t i = 0; i < choice->count; i++) {
        AwsKeys keys;
        if (choice->items[i].destination->form != FORM_AWS)
            continue;
        TRY(aws_keys_parse(str_from(choice->items[i].credential->value), &keys, err));
        aws_sign(request, choice->items[i].destination, &keys, body, clock_wall());
    }
    return 0;
}
