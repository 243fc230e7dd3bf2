#include "cli/agent/sign_in.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/sudo.h"
#include "base/text.h"
#include "client/client.h"
#include "crypto/primitives.h"
#include "secret/secret.h"

#define FIRST_TIME_IN_MILLISECONDS UINT64_C(100000000000) /* in seconds, this is 3,000 years away */

enum {
    MAX_FILE = 4 * MIB
};

void sign_in_free(SignIn *sign_in) {
    json_decref(sign_in->way);
    free(sign_in->secret);
    buf_free(&sign_in->value);
    *sign_in = (SignIn){};
}

const char *user_fingerprint(void) {
    static Sha256 hash;
    char host[256] = {};
    _buf_ Buf identity = {};
    if (read_file(AT_FDCWD, "/etc/machine-id", KIB, &identity) < 0 || buf_len(&identity) == 0)
        gethostname(host, sizeof(host) - 1);
    buf_printf(&identity, " airlock agent %s %u", host, sudo_caller() ? sudo_caller()->uid : getuid());
    hash = sha256(buf_str(&identity));
    return hash.hex;
}

static void put_personal_prefix(Buf *out, const char *agent) {
    _free_ char *text = xasprintf("AGENT_%s_%.8s_", agent, user_fingerprint());
    for (char *hyphen; (hyphen = strchr(text, '-'));)
        *hyphen = '_';
    buf_append_upper(out, str_from(text));
}

bool sign_in_is_personal(const char *agent, const char *secret) {
    _buf_ Buf prefix = {};
    put_personal_prefix(&prefix, agent);
    return strncmp(secret, buf_cstr(&prefix), buf_len(&prefix)) == 0;
}

/* The name depends on the destinations, so that a key for one server never replaces that for another. */
static char *personal_name(const char *agent, const json_t *way) {
    _buf_ Buf name = {}, purpose = {};
    buf_append(&purpose, str_from(json_text(way, "name")));
    json_append(&purpose, json_object_get(way, "to"));
    put_personal_prefix(&name, agent);
    buf_append_upper(&name, str_head(str_from(sha256(buf_str(&purpose)).hex), 6));
    return xstrdup(buf_cstr(&name));
}

/* With the agent's variable for another server, the key is that server's, and must not go to the usual one.
 */
static int follow_url_variable(json_t *way, Error *err) {
    const char *variable = json_text(way, "url_variable"),
               *url = *variable ? getenv_nonempty(variable) : NULL;
    Str rest = str_from(url), authority, path, form;
    if (!url)
        return 0;
    bool is_https = str_strip_prefix(&rest, STR("https://"));
    str_strip_suffix(&rest, STR("/"));
    str_cut(rest, '/', &authority, &path);
    if (!is_https || !str_is_word(authority, "-_.:") || !str_is_word(rest, "-_.:/~%"))
        return fail(err, -EINVAL, "%s must be like https://HOST[:PORT][/PATH], as secrets go only over TLS",
                    variable);
    bool has_form = str_cut(json_str(json_array_get(json_object_get(way, "to"), 0)), '=', &path, &form);
    json_object_update_new(way, json_pack("{s[s%+%+%], s[s%]}", "to", rest.ptr, rest.len, "=",
                                          (size_t)has_form, has_form ? form.ptr : "", has_form ? form.len : 0,
                                          "allow", authority.ptr, authority.len));
    return json_object_set_new(json_object_get(way, "env"), variable, json_string(url));
}

/* `path` is keys with dots between them. */
static json_t *field_at(json_t *document, const char *path) {
    for (Str rest = str_from(path), key; str_next(&rest, '.', &key);)
        document = json_object_getn(document, key.ptr, key.len);
    return *path ? document : NULL;
}

/* On the wall clock, or 0 if `token` is no JSON Web Token with an expiry. */
static usec_t token_expiry(Str token) {
    Str header, claims, signature;
    _buf_ Buf padded = {}, text = {};
    json_auto_t *parsed = NULL;
    if (!str_cut(token, '.', &header, &token) || !str_cut(token, '.', &claims, &signature))
        return 0;
    FOR_EACH_OF(c, claims.ptr, claims.len)
        buf_append(&padded, *c == '-' ? STR("+") : *c == '_' ? STR("/") : (Str){c, 1});
    buf_append(&padded, str_head(STR("==="), -claims.len % 4));
    if (base64_decode(&text, buf_str(&padded)) < 0 || json_parse_object(buf_str(&text), &parsed, NULL) < 0)
        return 0;
    return MIN(json_u64(parsed, "exp"), FIRST_TIME_IN_MILLISECONDS) * SEC;
}

/* A path may begin with ~ or with $VARIABLE. NULL if that is not set. The caller frees the result. */
static char *expand_path(const char *path) {
    Str first, rest;
    if ((*path != '~' && *path != '$') || !str_cut(str_from(path), '/', &first, &rest))
        return xstrdup(path);
    _free_ char *name = str_dup(str_skip(first, 1)), *home = caller_home();
    const char *start = *path == '~' ? home : getenv_nonempty(name);
    return start ? xasprintf("%s/%s", start, rest.ptr) : NULL;
}

/* Of the way's files, the first whose path can be expanded is the one that the agent itself would use. */
static int read_document(const json_t *way, json_t **ret, Error *err) {
    const json_t *files = json_object_get(way, "file");
    _free_ char *path = NULL;
    _buf_ Buf text = {};
    for (size_t i = 0; !path && i < json_array_size(files); i++)
        path = expand_path(json_string_value(json_array_get(files, i)));
    if (!path || !path_exists(path))
        return 0;
    int r = text_read_file(path, MAX_FILE, &text, err) ?: json_parse_object(buf_str(&text), ret, err);
    return r < 0 ? fail_context(err, r, "cannot read %s", path) : 0;
}

static int read_from_file(SignIn *sign_in, Error *err) {
    json_auto_t *document = NULL;
    const char *variable;
    const json_t *field;
    TRY(read_document(sign_in->way, &document, err));
    Str value = json_str(field_at(document, json_text(sign_in->way, "field")));
    uint64_t time = (uint64_t)json_integer_value(field_at(document, json_text(sign_in->way, "expires")));
    buf_append(&sign_in->value, value);
    sign_in->expires = time ? time * (time < FIRST_TIME_IN_MILLISECONDS ? SEC : MSEC) : token_expiry(value);
    json_object_foreach(json_object_get(sign_in->way, "share"), variable, field)
        json_object_set_new(json_object_get(sign_in->way, "env"), variable,
                            json_sanitized(json_str(field_at(document, json_string_value(field)))));
    return 0;
}

/* Fills in `*ret` for one way. Its value stays empty if this machine has none. */
static int examine(const char *agent, const json_t *way, SignIn *ret, Error *err) {
    *ret = (SignIn){.way = json_deep_copy(way)};
    json_object_update_missing_new(ret->way, json_pack("{s{}}", "env"));
    TRY(follow_url_variable(ret->way, err));
    ret->secret = personal_name(agent, ret->way);
    if (!*json_text(way, "variable"))
        return read_from_file(ret, err);
    secret_value_normalize(str_from(getenv(json_text(way, "variable"))), &ret->value);
    return 0;
}

/* The places to look, from the most deliberate to the least. */
typedef enum {
    SOURCE_GIVEN,   /* a secret that --secret names */
    SOURCE_MACHINE, /* a variable or a file */
    SOURCE_EARLIER, /* what an earlier run stored from a variable */
    SOURCE_TEAM,    /* a secret that is named like the variable */
    SOURCE_COUNT,
} Source;

typedef struct {
    const char *agent, *wanted;
    const json_t *ways, *given;
    json_t *stored; /* the secrets that the caller may use */
    bool may_store;
    Buf advice;
} Search;

static bool is_listed(const json_t *list, const json_t *wanted) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), wanted))
            return true;
    return false;
}

static bool use_stored(const Search *search, Source source, SignIn *sign_in) {
    const char *variable = json_text(sign_in->way, "variable");
    const json_t *destination = json_array_get(json_object_get(sign_in->way, "to"), 0);
    for (size_t i = 0; *variable && i < json_array_size(search->stored); i++) {
        const json_t *secret = json_array_get(search->stored, i);
        const char *name = json_text(secret, "name");
        if (source == SOURCE_GIVEN ? is_listed(search->given, json_object_get(secret, "name")) &&
                                         is_listed(json_object_get(secret, "to"), destination)
                                   : streq(name, source == SOURCE_TEAM ? variable : sign_in->secret)) {
            free(sign_in->secret);
            sign_in->secret = xstrdup(name);
            buf_free(&sign_in->value);
            return true;
        }
    }
    return false;
}

static bool use_machines(Search *search, const SignIn *sign_in) {
    const char *variable = json_text(sign_in->way, "variable"), *help = json_text(sign_in->way, "help");
    bool has_expired = sign_in->expires && sign_in->expires < clock_wall() + MINUTE;
    buf_printf(&search->advice, "%s%s%s%s", buf_len(&search->advice) ? ", or " : "",
               !*help && *variable ? "set " : "",
               *help       ? help
               : *variable ? variable
                           : "sign in",
               has_expired ? " (that sign-in has expired)" : "");
    return search->may_store && buf_len(&sign_in->value) > 0 && !has_expired;
}

/* Returns 1 if `*ret` is what it found. */
static int search_source(Search *search, Source source, SignIn *ret, Error *err) {
    for (size_t i = 0; i < json_array_size(search->ways); i++) {
        const json_t *way = json_array_get(search->ways, i);
        if ((search->wanted && !streq(search->wanted, json_text(way, "name"))) ||
            (source != SOURCE_MACHINE && !*json_text(way, "variable")))
            continue;
        sign_in_free(ret);
        TRY(examine(search->agent, way, ret, err));
        if (source == SOURCE_MACHINE ? use_machines(search, ret) : use_stored(search, source, ret))
            return 1;
    }
    return 0;
}

static int explain_absence(Search *search, Error *err) {
    _buf_ Buf names = {};
    for (size_t i = 0; i < json_array_size(search->ways); i++)
        buf_printf(&names, " %s", json_text(json_array_get(search->ways, i), "name"));
    if (buf_len(&search->advice) == 0)
        return fail(err, -EINVAL, "%s has no sign-in \"%.50s\"; it has:%s", search->agent, search->wanted,
                    buf_len(&names) ? buf_cstr(&names) : " none");
    if (!search->may_store)
        return fail(err, -EACCES,
                    "this key may not store a secret for %s; ask an admin for one that is named like the "
                    "agent's variable, and listed in the key's policy",
                    search->agent);
    return fail(err, -ENOENT, "found no credential for %s; %s", search->agent, buf_cstr(&search->advice));
}

static void search_free(Search *search) {
    json_decref(search->stored);
    buf_free(&search->advice);
}

int sign_in_choose(const char *agent, const json_t *preset, const char *wanted, const json_t *given,
                   SignIn *ret, Error *err) {
    _cleanup_(search_free) Search search = {agent, wanted, json_object_get(preset, "sign_in"), given};
    json_auto_t *status = NULL;
    if (json_array_size(search.ways) == 0 && !wanted)
        return 0;
    TRY(api_call("GET", "/v1", NULL, &status, err));
    TRY(api_list("/v1/secrets?", "secrets", &search.stored, err));
    search.may_store = !streq(json_text(status, "role"), "agent");
    for (Source source = 0; source < SOURCE_COUNT; source++) {
        if (TRY(search_source(&search, source, ret, err)) == 0)
            continue;
        const char *variable = json_text(ret->way, "variable");
        if (*variable)
            json_object_set_new(json_object_get(ret->way, "env"), variable,
                                json_sprintf(SECRET_PLACEHOLDER "%s", ret->secret));
        return 0;
    }
    return explain_absence(&search, err);
}

static int describe_oauth(const SignIn *sign_in, Str client, json_t *request, Error *err) {
    Str id = {}, secret = {};
    str_next(&client, '\n', &id);
    str_next(&client, '\n', &secret);
    if (!str_is_word(id, "-_.") || (secret.len > 0 && !str_is_word(secret, "-_.~")))
        return fail(err, -EINVAL,
                    "the preset's `oauth.client` printed no client id; correct it, or use a key");
    return json_object_set_new(
        request, "oauth",
        json_pack("{ss, so, so*, ss, so}", "url", json_text(json_object_get(sign_in->way, "oauth"), "url"),
                  "client_id", json_lossy(id), "client_secret", secret.len ? json_lossy(secret) : NULL,
                  "client_auth", "body", "refresh_token", json_lossy(buf_str(&sign_in->value))));
}

int sign_in_store(const SignIn *sign_in, Str client, Error *err) {
    if (buf_len(&sign_in->value) == 0)
        return 0;
    _free_ char *path = api_path("/v1/secrets/{}", sign_in->secret);
    json_auto_t *request = json_pack("{sO}", "to", json_object_get(sign_in->way, "to")), *stored = NULL;
    int r = secret_value_check(buf_str(&sign_in->value), err);
    if (r < 0)
        return fail_context(err, r, "cannot use the sign-in \"%s\"", json_text(sign_in->way, "name"));
    if (json_object_get(sign_in->way, "oauth"))
        TRY(describe_oauth(sign_in, client, request, err));
    else
        json_object_set_new(request, "value", json_lossy(buf_str(&sign_in->value)));
    return api_call("PUT", path, TAKE(request), &stored, err);
}
