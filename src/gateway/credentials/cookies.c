#include "gateway/credentials/cookies.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "protocol/cookie_jar_file.h"

enum {
    MIN_WORD = 16
};

/* The hosts under one registrable domain. */
typedef struct Site {
    Host host;
    SecretMatcher matcher;
    struct Site *next;
} Site;

/* A value of several words is not matched where other text is joined to its first or last word (see
 * redact/redactor.h). So its longest word is added too, unless that is short enough to occur by chance. */
static void add_value(Str value, Str placeholder, SecretMatcher *matcher) {
    Str longest = {};
    matcher_add(matcher, value, placeholder);
    if (value.len == 0 || !(is_in_word(value, 0) || is_in_word(value, value.len - 1)))
        return;
    for (size_t at = 0, start = 0; at < value.len; at++) {
        if (!is_in_word(value, at))
            start = at + 1;
        else if (at + 1 - start > longest.len)
            longest = (Str){value.ptr + start, at + 1 - start};
    }
    if (longest.len >= MIN_WORD)
        matcher_add(matcher, longest, placeholder);
}

/* A server may send a value back as it uses it: unquoted and unescaped. */
static void add_patterns(const Cookie *cookie, SecretMatcher *matcher) {
    _buf_ Buf plain = {};
    Str value = str_from(cookie->value);
    if (str_strip_prefix(&value, STR("\"")))
        str_strip_suffix(&value, STR("\""));
    url_decode(&plain, value);
    add_value(value, str_from(cookie->placeholder), matcher);
    if (!str_has_control(buf_str(&plain)))
        add_value(buf_str(&plain), str_from(cookie->placeholder), matcher);
}

static Site *find_site(const Cookies *cookies, const Host *host) {
    Site *site = cookies->sites;
    while (site && !hosts_have_same_owner(&site->host, host))
        site = site->next;
    return site;
}

const SecretMatcher *cookies_matcher(const Cookies *cookies, const Host *host) {
    const Site *site = find_site(cookies, host);
    return site ? &site->matcher : NULL;
}

static void remember(Cookies *cookies, const Cookie *cookie) {
    if (!cookie || !cookie_looks_secret(cookie))
        return;
    Site *site = find_site(cookies, &cookie->host);
    if (!site) {
        site = NEW(Site);
        *site = (Site){cookie->host, .next = cookies->sites};
        cookies->sites = site;
    }
    add_patterns(cookie, &site->matcher);
}

/* A cookie is stored as evicted before its slot is overwritten. */
static int store_changes(Cookies *cookies, Error *err) {
    Jar *jar = &cookies->jar;
    FOR_EACH_OF(cookie, jar->evicted, jar->n_evicted)
        remember(cookies, *cookie);
    FOR_EACH(slot, jar->slots)
        if (*slot && (*slot)->is_unsaved)
            remember(cookies, *slot);
    TRY(jar_file_write_evicted(cookies->file, cookies->key, &cookies->evicted_size, jar, err));
    return jar_file_write(cookies->file, cookies->key, jar, err);
}

static int open_jar(Cookies *cookies, const char *key, Error *err) {
    _buf_ Buf bytes = {};
    if (base64_decode(&bytes, str_from(key)) < 0 || buf_len(&bytes) != AEAD_KEY_SIZE)
        return fail(err, -EPROTO, "the vault sent no key for the sandbox's cookies");
    memcpy(cookies->key, buf_str(&bytes).ptr, AEAD_KEY_SIZE);
    jar_free(&cookies->jar);
    TRY(jar_file_read(cookies->file, cookies->key, &cookies->jar, err));
    FOR_EACH(slot, cookies->jar.slots)
        remember(cookies, *slot);
    for (Cookie *cookie;
         TRY(jar_file_read_evicted(cookies->file, cookies->key, &cookies->evicted_size, &cookie, err));) {
        remember(cookies, cookie);
        cookie_free(cookie);
    }
    cookies->is_open = true;
    return 0;
}

int cookies_load(Cookies *cookies, const char *key, const Credentials *credentials, Error *err) {
    if (!*key)
        return 0;
    TRY(cookies->is_open ? 0 : open_jar(cookies, key, err));
    FOR_EACH_OF(credential, credentials->items, credentials->count) {
        json_auto_t *profile = NULL;
        if (credential->is_retired || !credential_is_profile(credential))
            continue;
        TRY(json_parse_object(str_from(credential->value), &profile, err));
        TRY(jar_import(&cookies->jar, credential->version, json_object_get(profile, "cookies"), err));
    }
    return store_changes(cookies, err);
}

int cookies_capture(Cookies *cookies, const JarRequest *jar_request, HttpHead *response, Error *err) {
    jar_capture_response(&cookies->jar, jar_request, response);
    return store_changes(cookies, err) ?: cookies_check_room(cookies, err);
}

int cookies_check_room(const Cookies *cookies, Error *err) {
    if (cookies->evicted_size < COOKIES_MAX_EVICTED)
        return 0;
    return fail(err, -EACCES,
                "this sandbox has been sent more than 32 MiB of cookies, and the gateway can store no more; "
                "save a profile, and continue in a new sandbox");
}

void cookies_free(Cookies *cookies) {
    for (Site *site; (site = cookies->sites);) {
        cookies->sites = site->next;
        matcher_free(&site->matcher);
        free(site);
    }
    jar_free(&cookies->jar);
}
