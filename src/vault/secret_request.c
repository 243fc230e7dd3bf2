#include "vault/secret_request.h"

#include "async/fiber.h"
#include "base/units.h"
#include "config/public_suffix_file.h"
#include "crypto/primitives.h"
#include "secret/known_hosts.h"
#include "secret/ssh_key.h"
#include "vault/oauth.h"

#define MAX_LIFE (3650 * DAY)
#define DEFAULT_CACHE (1 * MINUTE)

int secret_check_value(const Secret *secret, Str value, Error *err) {
    _cleanup_(destinations_free) Destinations destinations = {};
    TRY(secret_value_check(value, err));
    if (!secret_is_unbound(secret))
        TRY(destinations_parse(json_object_get(secret->public, "to"), &destinations, err));
    return destinations_find_aws(&destinations) ? aws_keys_parse(value, &(AwsKeys){}, err) : 0;
}

static int take_destinations(json_t *to, const char *preset_name, Secret *secret, Destinations *out,
                             Error *err) {
    json_t *public = secret->public;
    _strv_ Strv texts = {};
    const Preset *preset;
    TRY(json_to_strv(to, "to", SECRET_MAX_DESTINATIONS, &texts, err));
    if (preset_name) {
        TRY(preset_find(preset_name, &preset, err));
        strv_extend(&texts, preset->to);
        json_object_set_new(public, "for", json_string(preset_name));
    }
    json_object_set_new(public, "to", json_from_strv(&texts));
    if (secret_is_unbound(secret))
        return 0;
    TRY(destinations_parse(json_object_get(public, "to"), out, err));
    suffix_file_refresh();
    FOR_EACH_OF(destination, out->items, out->count) {
        TRY(pattern_check_wildcard(&destination->pattern, err));
        if (destination->form == FORM_PROFILE)
            return fail(err, -EINVAL,
                        "cookies come from a sandbox that has signed in; use `airlock profile save`");
    }
    return 0;
}

static int take_kept_names(json_t *keep, json_t *public, Error *err) {
    _strv_ Strv names = {};
    TRY(kept_names_parse(keep, &names, err));
    return names.count > 0 ? json_object_set(public, "keep", keep) : 0;
}

static bool has_protocol(const Destinations *destinations, Protocol protocol) {
    FOR_EACH_OF(destination, destinations->items, destinations->count)
        if (destination->protocol == protocol)
            return true;
    return false;
}

static int take_tls(const char *tls, const Destinations *destinations, json_t *public, Error *err) {
    if (!tls || streq(tls, "verified"))
        return 0;
    if (!streq(tls, "optional"))
        return fail(err, -EINVAL, "\"%.50s\" is not a setting for TLS; give verified or optional", tls);
    if (!has_protocol(destinations, PROTOCOL_POSTGRES) || has_protocol(destinations, PROTOCOL_MYSQL))
        return fail(
            err, -EINVAL,
            "TLS can be optional only for PostgreSQL, whose SCRAM keeps a password from a false server; "
            "have the operator trust the server's CA with egress.ca_file in config.yaml");
    return json_object_set_new(public, "tls", json_string(tls));
}

typedef struct {
    Str text, known_hosts;
    const Destinations *destinations;
    Secret *secret;
    Error *err;
} SshKeyRequest;

static int take_ssh_key_now(void *argument) {
    const SshKeyRequest *request = argument;
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = NULL;
    _buf_ Buf blob = {}, text = {};
    json_t *pins;
    TRY(ssh_private_key_parse(request->text, &key, request->err));
    TRY(known_hosts_pin(request->known_hosts, request->destinations, &pins, request->err));
    ssh_public_key_append(&blob, key);
    base64_encode(&text, buf_str(&blob));
    buf_append(&request->secret->private, request->text);
    return json_object_update_new(request->secret->public,
                                  json_pack("{ss, so}", "public_key", buf_cstr(&text), "host_keys", pins));
}

/* On a thread, as a large key and many hashed names take a while. */
static int take_ssh_key(SshKeyRequest *request) {
    Error *err = request->err;
    if (request->text.len == 0)
        return fail(err, -EINVAL,
                    "an SSH key has to be stored in the vault; pass the key itself as the value");
    if (request->text.len > SECRET_MAX_VALUE || request->known_hosts.len > KNOWN_HOSTS_MAX_SENT)
        return fail(err, -EINVAL, "the key exceeds %d bytes, or \"known_hosts\" %d; check what was passed",
                    SECRET_MAX_VALUE, KNOWN_HOSTS_MAX_SENT);
    str_strip_prefix(&request->text, STR("\xef\xbb\xbf"));
    return fiber_offload(take_ssh_key_now, request);
}

static int take_value(const char *text, bool is_redacted, Secret *secret, json_t *warnings, Error *err) {
    secret_value_normalize(str_from(text), &secret->private);
    Str value = buf_str(&secret->private);
    TRY(secret_check_value(secret, value, err));
    if (is_redacted && value.len < SECRET_MIN_SAFE)
        json_array_append_new(
            warnings,
            json_sprintf(
                "the value has fewer than %d characters, too short to redact safely: whatever looks like it "
                "in a response will be replaced, which may also give it away; use a longer one",
                SECRET_MIN_SAFE));
    if (str_trim(value).len < value.len)
        json_array_append_new(warnings, json_string("the value begins or ends with a space, which is kept; "
                                                    "if that was not intended, store it again"));
    return 0;
}

static int take_source(json_t *source, json_t *public, Error *err) {
    const char *id, *kind;
    usec_t cache = DEFAULT_CACHE;
    TRY(json_extract(source, err, "{ss, ss, s?o !}", "id", &id, "kind", &kind, "cache", &(json_t *){NULL}));
    TRY(duration_from_request(source, "cache", MAX_LIFE, &cache, err));
    if (!streq(kind, "file") && !streq(kind, "command"))
        return fail(err, -EINVAL, "there is no such kind of source; give file or command");
    return json_object_set_new(public, "source",
                               json_pack("{ss, ss, sI}", "id", id, "kind", kind, "cache", (json_int_t)cache));
}

int secret_init(const char *name, const json_t *request, Secret *secret, Error *err) {
    usec_t life = 0;
    TRY(lifetime_from_request(request, "ttl", MAX_LIFE, &life, err));
    secret->public = json_pack("{ss, ss, ss, so*}", "name", name, "version", random_hex(16).text, "updated",
                               timestamp_now().text, "expires",
                               life ? json_integer((json_int_t)clock_wall() + (json_int_t)life) : NULL);
    return 0;
}

int secret_from_request(const char *name, json_t *request, json_t *annotations, Secret *secret,
                        json_t *warnings, Error *err) {
    const char *value = NULL, *preset = NULL, *known_hosts = NULL, *tls = NULL;
    _cleanup_(destinations_free) Destinations destinations = {};
    json_t *to = NULL, *keep = NULL, *source = NULL, *oauth = NULL;
    TRY(secret_name_check(name, err));
    TRY(json_extract(request, err, "{s?s, s?o, s?s, s?o, s?o, s?o, s?o, s?s, s?s !}", "value", &value, "to",
                     &to, "for", &preset, "keep", &keep, "ttl", &(json_t *){NULL}, "source", &source, "oauth",
                     &oauth, "known_hosts", &known_hosts, "tls", &tls));
    if ((value != NULL) + (source != NULL) + (oauth != NULL) != 1)
        return fail(err, -EINVAL,
                    "a secret comes from one place; give one of \"value\", \"source\" and \"oauth\"");

    TRY(secret_init(name, request, secret, err));
    json_object_set(secret->public, SECRET_ANNOTATIONS, annotations);
    TRY(take_destinations(to, preset, secret, &destinations, err));
    TRY(take_kept_names(keep, secret->public, err));
    TRY(take_tls(tls, &destinations, secret->public, err));
    if (destinations_are_ssh(&destinations))
        return take_ssh_key(
            &(SshKeyRequest){str_from(value), str_from(known_hosts), &destinations, secret, err});
    if (known_hosts)
        return fail(err, -EINVAL, "known hosts are for an SSH key; give its destinations as HOST=ssh:USER");

    bool is_redacted = destinations.count == 0 || has_protocol(&destinations, PROTOCOL_HTTP);
    return value    ? take_value(value, is_redacted, secret, warnings, err)
           : source ? take_source(source, secret->public, err)
                    : oauth_from_request(oauth, secret, err);
}

int secret_bind(Secret *secret, json_t *to, const char *key, Error *err) {
    const char *name = json_text(secret->public, "name");
    if (json_equal(to, json_object_get(secret->public, "to")))
        return 0; /* an identical request got there first */
    if (!secret_is_unbound(secret))
        return fail(err, -EACCES,
                    "the secret %s has other destinations; to change them, store its value again", name);
    if (!streq(json_text(json_object_get(secret->public, SECRET_ANNOTATIONS), "key"), key))
        return fail(err, -EACCES,
                    "the secret %s has no destinations yet; use it first with the API key that stored it",
                    name);
    json_object_set_new(secret->public, "version", json_string(random_hex(16).text));
    _cleanup_(destinations_free) Destinations destinations = {};
    TRY(take_destinations(to, NULL, secret, &destinations, err));
    return destinations_are_ssh(&destinations)
               ? fail(err, -EINVAL, "the secret %s is not an SSH key; store one with `airlock secret set`",
                      name)
               : 0;
}
