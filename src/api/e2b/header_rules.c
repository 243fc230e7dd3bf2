#include "api/e2b/header_rules.h"

#include "api/e2b/conventions.h"
#include "api/e2b/secrets.h"
#include "base/alloc.h"
#include "crypto/primitives.h"
#include "secret/secret.h"
#include "service/secrets.h"

#define REFERENCE "${e2b.secrets."

enum {
    MAX_HEADERS = 256,
    MAX_SCHEME = 16,
};

typedef struct {
    const Caller *caller;
    json_t *names;   /* the policy's secrets */
    json_t *unbound; /* for each secret that has no destinations yet, those that it will get */
    size_t n_headers;
} Translation;

typedef struct {
    const char *host, *name;
    Str scheme, credential; /* of the value */
} Header;

static Header split_header(const char *host, const char *name, Str value) {
    Header header = {host, name};
    if (!str_cut(str_trim(value), ' ', &header.scheme, &header.credential) ||
        header.scheme.len > MAX_SCHEME || !http_is_token(header.scheme))
        header = (Header){host, name, STR(""), str_trim(value)};
    return header;
}

static char *destination_for(const Header *header) {
    if (strcasecmp(header->name, "Authorization") == 0 && str_equal_nocase(header->scheme, STR("Bearer")))
        return xstrdup(header->host);
    return xasprintf("%s=header:%s%s%.*s", header->host, header->name, header->scheme.len ? ":" : "",
                     STR_ARG(header->scheme));
}

static bool lies_within(const Destination *wanted, const Destinations *own) {
    FOR_EACH_OF(each, own->items, own->count)
        if (pattern_covers(&each->pattern, &wanted->pattern) && each->port == wanted->port &&
            each->form == wanted->form && strcasecmp(each->argument, wanted->argument) == 0 &&
            strcasecmp(each->scheme, wanted->scheme) == 0)
            return true;
    return false;
}

static void add_once(json_t *list, const char *text) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (streq(json_string_value(json_array_get(list, i)), text))
            return;
    json_array_append_new(list, json_string(text));
}

static int use_stored_secret(Translation *translation, Str theirs, const char *to, Error *err) {
    _cleanup_(destinations_free) Destinations own = {};
    json_auto_t *secret = NULL;
    Destination wanted;
    TRY(destination_parse(str_from(to), &wanted, err));
    int r = e2b_find_secret(translation->caller, theirs, &secret, err);
    TRY(r == -ENOENT ? -EINVAL : r); /* 404 would say that the sandbox is gone */
    const char *name = json_text(secret, "name");
    add_once(translation->names, name);
    if (json_array_size(json_object_get(secret, "to")) == 0) {
        json_object_update_missing_new(translation->unbound, json_pack("{s[]}", name));
        add_once(json_object_get(translation->unbound, name), to);
        return 0;
    }
    TRY(destinations_parse(json_object_get(secret, "to"), &own, err));
    if (!lies_within(&wanted, &own))
        return fail(
            err, -EACCES,
            "the secret %s does not go to %s; store its value again, with that among the destinations in "
            "its metadata's \"" DESTINATIONS_KEY "\"",
            name, to);
    return 0;
}

/* The gateway redacts a secret's value from responses. That would corrupt them if the value were an ordinary
 * word, so only headers that look like credentials become secrets. */
static bool carries_credential(const char *name) {
    static const char *const signs[] = {"auth", "cookie", "credential", "key", "password", "secret", "token"};
    FOR_EACH(sign, signs)
        if (strcasestr(name, *sign))
            return true;
    return false;
}

static int use_literal(Translation *translation, const Header *header, const char *to, json_t *value,
                       Error *err) {
    if (!carries_credential(header->name))
        return fail(
            err, -EOPNOTSUPP,
            "Airlock's rules set credentials alone, and %.100s does not look like one; send it from the "
            "sandbox, or store it as a secret",
            header->name);
    if (!(translation->caller->role & MAY_MANAGE))
        return fail(err, -EACCES,
                    "an agent may not store a credential; refer to a secret that its policy names, "
                    "or " E2B_GET_ADMIN_KEY);
    _free_ char *name = xasprintf(SECRET_TEMPORARY_PREFIX "%llu", (unsigned long long)random_u64());
    add_once(translation->names, name);
    json_auto_t *secret =
        json_pack("{ss%, s[s]}", "value", header->credential.ptr, header->credential.len, "to", to);
    TRY(service_set_secret(translation->caller, name, secret, NULL, NULL, err));
    _free_ char *reference =
        xasprintf("%.*s%s" REFERENCE "%s}", STR_ARG(header->scheme), header->scheme.len ? " " : "", name);
    return json_string_set(value, reference);
}

static int translate_header(Translation *translation, const char *host, const char *name, json_t *value,
                            Error *err) {
    if (++translation->n_headers > MAX_HEADERS)
        return fail(err, -EINVAL, "the rules set more than %d headers; give fewer", MAX_HEADERS);
    if (strpbrk(host, "=/") || !http_is_token(str_from(name)) || !json_is_string(value))
        return fail(err, -EINVAL, "a rule for \"%.100s\" is malformed; give a host, and headers as text",
                    host);
    Header header = split_header(host, name, json_str(value));
    _free_ char *to = destination_for(&header);
    Str theirs = header.credential;
    if (!strstr(json_string_value(value), "${e2b."))
        return use_literal(translation, &header, to, value, err);
    if (!str_strip_prefix(&theirs, STR(REFERENCE)) || !str_strip_suffix(&theirs, STR("}")) ||
        !str_is_word(theirs, "-_"))
        return fail(err, -EOPNOTSUPP,
                    "Airlock cannot fill in the header %.100s; give one " REFERENCE
                    "NAME}, with at most one word "
                    "before it",
                    name);
    return use_stored_secret(translation, theirs, to, err);
}

static int translate_host(Translation *translation, const char *host, json_t *rules, Error *err) {
    if (!json_is_array(rules))
        return fail(err, -EINVAL, "the rules for \"%.100s\" are malformed; give a list", host);
    for (size_t i = 0; i < json_array_size(rules); i++) {
        json_t *rule = json_array_get(rules, i), *transform = json_object_get(rule, "transform"), *value;
        const char *name;
        TRY(json_extract(rule, err, "{s?{s?{}}}", "transform", "headers"));
        TRY(e2b_check_fields(rule, E2B_FIELDS("transform"), err));
        TRY(e2b_check_fields(transform, E2B_FIELDS("headers"), err));
        json_object_foreach(json_object_get(transform, "headers"), name, value)
            TRY(translate_header(translation, host, name, value, err));
    }
    return 0;
}

int header_rules_apply(const Caller *caller, json_t *rules, json_t *policy, Error *err) {
    json_auto_t *unbound = json_object();
    const char *key;
    json_t *value;
    if (!rules)
        return 0;
    if (!json_is_object(rules))
        return fail(err, -EINVAL, "the rules are malformed; give an object, from hosts to lists");
    Translation translation = {caller, json_array(), unbound};
    json_object_set_new(policy, "secrets", translation.names);
    json_object_foreach(rules, key, value)
        TRY(translate_host(&translation, key, value, err));
    json_object_foreach(unbound, key, value)
        TRY(service_bind_secret(caller, key, value, err));
    return 0;
}
