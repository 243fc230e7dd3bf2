#include "secret/known_hosts.h"

#include <fnmatch.h>
#include <openssl/hmac.h>

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "secret/ssh_key.h"

enum {
    SSH_PORT = 22,
    MAX_PATTERN = 1 * KIB,
};

typedef struct {
    Str marker, hosts, key;
} Line;

static Str take_word(Str *text) {
    *text = str_trim(*text);
    size_t length = 0;
    while (length < text->len && !is_blank(text->ptr[length]))
        length++;
    Str word = str_head(*text, length);
    *text = str_skip(*text, length);
    return word;
}

static bool next_line(Str *file, Line *ret) {
    for (Str text; str_next(file, '\n', &text);) {
        str_strip_suffix(&text, STR("\r"));
        *ret = (Line){.hosts = take_word(&text)};
        if (ret->hosts.len > 0 && ret->hosts.ptr[0] == '@')
            *ret = (Line){.marker = ret->hosts, .hosts = take_word(&text)};
        take_word(&text); /* the key's type, which the key repeats */
        ret->key = take_word(&text);
        if (ret->key.len > 0 && ret->hosts.ptr[0] != '#')
            return true;
    }
    return false;
}

/* SALT|HASH, each in base64. */
static bool hash_matches(Str hashed, const char *name) {
    _buf_ Buf salt = {}, expected = {};
    Str first, second;
    uint8_t hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    str_cut(hashed, '|', &first, &second);
    return base64_decode(&salt, first) == 0 && base64_decode(&expected, second) == 0 &&
           HMAC(EVP_sha1(), buf_str(&salt).ptr, (int)buf_len(&salt), (const uint8_t *)name, strlen(name),
                hash, &size) &&
           str_equal(buf_str(&expected), (Str){(char *)hash, size});
}

/* Only "*" and "?" are wildcards, so the brackets of [HOST]:PORT are escaped. */
static bool pattern_matches_name(Str pattern, const char *name) {
    _buf_ Buf escaped = {};
    if (pattern.len > MAX_PATTERN || str_has_control(pattern))
        return false;
    for (size_t i = 0; i < pattern.len; i++) {
        buf_append(&escaped, pattern.ptr[i] == '[' || pattern.ptr[i] == '\\' ? STR("\\") : STR(""));
        buf_append(&escaped, (Str){&pattern.ptr[i], 1});
    }
    return fnmatch(buf_cstr(&escaped), name, FNM_CASEFOLD) == 0;
}

static bool hosts_match(Str hosts, const char *name) {
    if (str_strip_prefix(&hosts, STR("|1|")))
        return hash_matches(hosts, name);
    bool matches = false;
    for (Str pattern; str_next(&hosts, ',', &pattern);) {
        bool is_negated = str_strip_prefix(&pattern, STR("!"));
        if (!pattern_matches_name(pattern, name))
            continue;
        if (is_negated)
            return false;
        matches = true;
    }
    return matches;
}

static bool is_usable_key(Str base64) {
    _buf_ Buf blob = {};
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key =
        base64_decode(&blob, base64) == 0 ? ssh_public_key_parse(buf_str(&blob)) : NULL;
    return key;
}

/* A set of the keys that are revoked, for whichever hosts. */
static json_t *list_revoked(Str file) {
    json_t *revoked = json_object();
    for (Line line; next_line(&file, &line);)
        if (str_equal(line.marker, STR("@revoked")))
            json_object_setn_new_nocheck(revoked, line.key.ptr, line.key.len, json_null());
    return revoked;
}

/* Stops one past the limit. */
static void collect(Str file, const char *name, const json_t *revoked, Strv *keys) {
    for (Line line; keys->count <= KNOWN_HOSTS_MAX_PINS && next_line(&file, &line);) {
        if (line.marker.len > 0 || !hosts_match(line.hosts, name) ||
            json_object_getn(revoked, line.key.ptr, line.key.len))
            continue;
        _free_ char *key = str_dup(line.key);
        if (!strv_contains(keys, key) && is_usable_key(line.key))
            STRV_ADD(keys, key);
    }
}

static char *endpoint_of(const char *host, uint16_t port) {
    return xasprintf("%s:%u", host, port);
}

/* For another port than 22, OpenSSH too falls back to the keys of the bare name. */
static int pin(Str file, const Destination *destination, const json_t *revoked, json_t *pins, Error *err) {
    PatternText host = pattern_format(&destination->pattern);
    _free_ char *endpoint = endpoint_of(host.text, destination->port),
                *bracketed = xasprintf("[%s]:%u", host.text, destination->port);
    _strv_ Strv keys = {};
    if (destination->port != SSH_PORT)
        collect(file, bracketed, revoked, &keys);
    if (keys.count == 0)
        collect(file, host.text, revoked, &keys);
    if (keys.count == 0)
        return fail(
            err, -EINVAL,
            "no Ed25519, ECDSA or RSA host key is known for %s, so none can be pinned; save the output of "
            "`ssh-keyscan -p %u %s`, check it with the host's owner, and pass it with --known-hosts",
            endpoint, destination->port, host.text);
    if (keys.count > KNOWN_HOSTS_MAX_PINS)
        return fail(err, -EINVAL, "more than %d host keys are known for %s; pass fewer with --known-hosts",
                    KNOWN_HOSTS_MAX_PINS, endpoint);
    return json_object_set_new(pins, endpoint, json_from_strv(&keys));
}

int known_hosts_pin(Str text, const Destinations *destinations, json_t **ret, Error *err) {
    str_strip_prefix(&text, STR("\xef\xbb\xbf"));
    json_auto_t *pins = json_object(), *revoked = list_revoked(text);
    FOR_EACH_OF(destination, destinations->items, destinations->count)
        TRY(pin(text, destination, revoked, pins, err));
    *ret = TAKE(pins);
    return 0;
}

void known_hosts_write(Buf *out, const json_t *pins) {
    const char *endpoint;
    json_t *keys;
    json_object_foreach((json_t *)pins, endpoint, keys) {
        Str host, port;
        str_cut(str_from(endpoint), ':', &host, &port);
        for (size_t i = 0; i < json_array_size(keys); i++) {
            _buf_ Buf blob = {};
            Str key = json_str(json_array_get(keys, i));
            base64_decode(&blob, key);
            Str type = read_blob(&(Reader){.rest = buf_str(&blob)});
            bool is_usual = str_equal(port, STR("22"));
            buf_printf(out, "%s%.*s%s%s %.*s %s\n", is_usual ? "" : "[", (int)host.len, host.ptr,
                       is_usual ? "" : "]:", is_usual ? "" : port.ptr, STR_ARG(type), key.ptr);
        }
    }
}

const json_t *pins_of_host(const json_t *pins, const Host *host, uint16_t port) {
    _free_ char *endpoint = endpoint_of(host->name, port);
    return json_object_get(pins, endpoint);
}

bool pins_have_key(const json_t *pins, const Host *host, uint16_t port, Str blob) {
    const json_t *keys = pins_of_host(pins, host, port);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        _buf_ Buf pinned = {};
        if (base64_decode(&pinned, json_str(json_array_get(keys, i))) == 0 &&
            str_equal(buf_str(&pinned), blob))
            return true;
    }
    return false;
}

json_t *pins_describe(const json_t *pins) {
    json_t *description = json_deep_copy(pins), *keys;
    const char *endpoint;
    json_object_foreach(description, endpoint, keys) {
        for (size_t i = 0; i < json_array_size(keys); i++) {
            _buf_ Buf blob = {};
            base64_decode(&blob, json_str(json_array_get(keys, i)));
            json_array_set_new(keys, i, json_string(ssh_fingerprint(buf_str(&blob)).text));
        }
    }
    return description;
}
