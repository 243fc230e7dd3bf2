#include "secret/cookie_jar.h"

#include <stdio.h>

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "policy/path.h"

enum {
    MAX_PAIR = 4096, /* a name and a value, as in browsers */
    MAX_PAIRS = 512, /* in one request; browsers hold 180 for a site */
    MAX_PATH = 1024,
    MIN_TOKEN = 12,
    MIN_TOKEN_OF_LETTERS = 20,
};

#define FOR_EACH_COOKIE(cookie, jar)                                                             \
    for (Cookie *const *slot_ = (jar)->slots, *cookie; slot_ < (jar)->slots + JAR_SIZE; slot_++) \
        if ((cookie = *slot_))

void cookie_free(Cookie *cookie) {
    if (!cookie)
        return;
    free(cookie->name);
    free_wiped(cookie->value);
    free(cookie->path);
    free(cookie);
}

void jar_clear_evicted(Jar *jar) {
    while (jar->n_evicted > 0)
        cookie_free(jar->evicted[--jar->n_evicted]);
    free(TAKE(jar->evicted));
}

void jar_free(Jar *jar) {
    jar_clear_evicted(jar);
    FOR_EACH(slot, jar->slots)
        cookie_free(TAKE(*slot));
}

/* Whether a browser would replace one with the other. */
static bool have_same_identity(const Cookie *a, const Cookie *b) {
    return streq(a->name, b->name) && streq(a->path, b->path) && a->port == b->port &&
           streq(a->domain.name, b->domain.name) && (a->domain.name[0] || streq(a->host.name, b->host.name));
}

static bool is_current(const Cookie *cookie, usec_t now) {
    return !cookie->is_superseded && now < cookie->expires;
}

/* RFC 6265 §5.1.3, and never across a public suffix. */
static bool is_within(const Host *host, const Host *domain) {
    Str name = str_from(host->name);
    return str_strip_suffix(&name, str_from(domain->name)) &&
           (name.len == 0 || name.ptr[name.len - 1] == '.') && hosts_have_same_owner(host, domain);
}

/* §5.1.4 */
static bool is_below(Str path, Str prefix) {
    return str_strip_prefix(&path, prefix) &&
           (path.len == 0 || path.ptr[0] == '/' || str_strip_suffix(&prefix, STR("/")));
}

static bool covers_path(const Cookie *cookie, const HttpHead *request) {
    _strv_ Strv interpretations = {};
    _buf_ Buf plain = {};
    if (streq(cookie->path, "/"))
        return true;
    url_decode(&plain, str_from(cookie->path));
    bool covers = request_path_interpretations(request, &interpretations);
    for (size_t i = 0; covers && i < interpretations.count; i++)
        covers = is_below(str_from(interpretations.items[i]), str_from(cookie->path)) ||
                 is_below(str_from(interpretations.items[i]), buf_str(&plain));
    return covers;
}

/* Unlike in a browser, the port must match, since another port may be someone else's server. */
static bool applies(const Cookie *cookie, const JarRequest *context) {
    return streq(cookie->owner, context->owner) && context->now < cookie->expires &&
           cookie->port == context->port &&
           (cookie->domain.name[0] ? is_within(context->host, &cookie->domain)
                                   : str_equal(str_from(context->host->name), str_from(cookie->host.name))) &&
           covers_path(cookie, context->request);
}

/* A WebSocket's handshake has only its Origin. */
static bool is_cross_site(const JarRequest *context) {
    Str site = http_field(context->request, STR("Sec-Fetch-Site")),
        origin = http_field(context->request, STR("Origin"));
    WebUrl url;
    if (site.ptr)
        return str_equal(site, STR("cross-site"));
    return origin.ptr &&
           (url_parse_web(origin, &url, NULL) != 1 || !hosts_have_same_owner(&url.host, context->host));
}

/* A profile's cookies are sent without placeholders, so the browser cannot enforce SameSite on them. It is
 * enforced here instead. */
static bool same_site_allows(const Cookie *cookie, const JarRequest *context) {
    if (cookie->same_site == SAME_SITE_NONE || !is_cross_site(context))
        return true;
    return cookie->same_site == SAME_SITE_LAX && str_equal(context->request->method, STR("GET")) &&
           str_equal(http_field(context->request, STR("Sec-Fetch-Dest")), STR("document"));
}

/* The jar's cookies go first, so that none of the guest's text can open a quoted string around them. */
typedef struct {
    Buf text, others;
    const Cookie *cookies[JAR_SIZE];
    size_t count;
} CookieHeader;

static void add_pair(Buf *list, Str pair) {
    buf_append(list, buf_len(list) && pair.len ? STR("; ") : STR(""));
    buf_append(list, pair);
}

/* Whether a server that honours quotes and escapes might read the next pair as a part of this one. */
static bool has_open_quote(const Cookie *cookie) {
    Str value = str_from(cookie->value);
    if (!str_strip_prefix(&value, STR("\"")))
        return strpbrk(cookie->name, "\"\\") || str_strip_suffix(&value, STR("\\")) ||
               memmem(value.ptr, value.len, "=\"", 2);
    size_t at = 0;
    while (at < value.len && value.ptr[at] != '"')
        at += value.ptr[at] == '\\' ? 2 : 1;
    return strpbrk(cookie->name, "\"\\") || at + 1 != value.len;
}

/* Even a value in the jar may have been chosen by the guest, so it is checked for an open quote. */
static void add_cookie(CookieHeader *header, const Cookie *cookie) {
    for (size_t i = 0; i < header->count; i++)
        if (have_same_identity(header->cookies[i], cookie))
            return;
    if (has_open_quote(cookie))
        return;
    header->cookies[header->count++] = cookie;
    add_pair(&header->text, str_from(cookie->name));
    buf_printf(&header->text, "=%s", cookie->value);
}

/* The guest's own value for a name in the jar is dropped, or the guest could sign in to a session whose
 * cookie it knows. */
static void swap_pair(const Jar *jar, const JarRequest *context, Str pair, CookieHeader *header) {
    Str name, value;
    bool is_kept_name = false;
    str_cut(pair, '=', &name, &value);
    FOR_EACH_COOKIE(cookie, jar) {
        if (!str_equal(str_trim(name), str_from(cookie->name)))
            continue;
        if (str_equal(value, str_from(cookie->placeholder)) && applies(cookie, context))
            add_cookie(header, cookie);
        is_kept_name = is_kept_name || applies(cookie, context);
    }
    if (pair.len > 0 && !is_kept_name && !str_strip_prefix(&value, STR(COOKIE_PLACEHOLDER)))
        add_pair(&header->others, pair);
}

size_t jar_fill_request(const Jar *jar, const JarRequest *context, HttpHead *request) {
    CookieHeader header = {};
    size_t pairs = 0;
    FOR_EACH_OF(field, request->fields, request->n_fields) {
        Str list = http_is_same_name(field->name, STR("Cookie")) ? field->value : STR("");
        for (Str pair; pairs < MAX_PAIRS && str_next(&list, ';', &pair); pairs++)
            swap_pair(jar, context, str_trim(pair), &header);
    }
    FOR_EACH_COOKIE(cookie, jar)
    if (context->has_profile && !cookie->is_superseded && applies(cookie, context) &&
        same_site_allows(cookie, context))
        add_cookie(&header, cookie);

    if (!context->sends_only_kept)
        add_pair(&header.text, buf_str(&header.others));
    buf_free(&header.others);
    http_remove_field(request, STR("Cookie"));
    if (buf_len(&header.text) > 0)
        http_add_field(request, STR("Cookie"), http_keep(request, buf_str(&header.text)));
    buf_free(&header.text);
    return header.count;
}

/* A full jar evicts the oldest cookie that is expired or superseded, or else the oldest of all. */
static const Cookie *insert(Jar *jar, Cookie *cookie, const char *owner, usec_t now) {
    Cookie **place = jar->slots;
    uint64_t least = UINT64_MAX;
    cookie->number = 1;
    FOR_EACH(slot, jar->slots) {
        uint64_t worth = *slot ? (uint64_t)is_current(*slot, now) << 62 | (*slot)->number : 0;
        cookie->number = *slot ? MAX(cookie->number, (*slot)->number + 1) : cookie->number;
        place = worth < least ? slot : place;
        least = MIN(least, worth);
    }
    snprintf(cookie->placeholder, sizeof(cookie->placeholder), COOKIE_PLACEHOLDER "%.32s",
             random_hex(16).text);
    STR_COPY(cookie->owner, str_from(owner));
    cookie->is_unsaved = true;
    if (*place && cookie_looks_secret(*place))
        *APPEND(jar->evicted, jar->n_evicted) = *place;
    else
        cookie_free(*place);
    return *place = cookie;
}

/* §5.1.4 */
static Str default_path(const HttpHead *request) {
    Str path = url_path(request->target);
    const char *slash = memrchr(path.ptr, '/', path.len);
    return slash > path.ptr && path.ptr[0] == '/' ? str_head(path, (size_t)(slash - path.ptr)) : STR("/");
}

static bool is_valid(const Cookie *cookie) {
    Str name = str_from(cookie->name), value = str_from(cookie->value), path = str_from(cookie->path);
    return name.len > 0 && name.len + value.len <= MAX_PAIR && path.len <= MAX_PATH &&
           cookie->path[0] == '/' && !strpbrk(name.ptr, ";=") && !str_has(value, ';') &&
           !str_has_control(name) && !str_has_control(value) && !str_has_control(path) && str_is_utf8(name) &&
           str_is_utf8(value) && str_is_utf8(path) &&
           (!cookie->domain.name[0] || is_within(&cookie->host, &cookie->domain));
}

/* NULL for one that a browser would refuse. */
static Cookie *cookie_new(const SetCookie *set, const JarRequest *context) {
    _cleanup_(cookie_freep) Cookie *cookie = NEW(Cookie);
    *cookie = (Cookie){str_dup(set->name),
                       str_dup(set->value),
                       str_dup(set->path.len ? set->path : default_path(context->request)),
                       *context->host,
                       .port = context->port,
                       .expires = set->expires,
                       .same_site = set->same_site};
    if (set->domain.len > 0 && host_parse(set->domain, &cookie->domain, NULL) < 0)
        return NULL;
    return is_valid(cookie) ? TAKE(cookie) : NULL;
}

static bool was_sent_by_guest(const Cookie *cookie, const HttpHead *request) {
    FOR_EACH_OF(field, request->fields, request->n_fields)
        if (http_is_same_name(field->name, STR("Cookie")) &&
            memmem(field->value.ptr, field->value.len, cookie->placeholder, strlen(cookie->placeholder)))
            return true;
    return false;
}

/* Supersedes the cookies that `successor` replaces in the browser that made the request. Returns the jar's
 * cookie with the same value, if there is one. */
static const Cookie *supersede(Jar *jar, const JarRequest *context, const Cookie *successor, bool is_kept) {
    const Cookie *same = NULL;
    FOR_EACH_COOKIE(cookie, jar) {
        if (!streq(cookie->owner, context->owner) || !have_same_identity(cookie, successor))
            continue;
        if (is_kept && streq(cookie->value, successor->value)) {
            cookie->expires = successor->expires;
            cookie->same_site = successor->same_site;
            cookie->is_superseded = false;
            cookie->is_unsaved = true;
            same = cookie;
        } else if (was_sent_by_guest(cookie, context->request) ||
                   (context->has_profile && !cookie->is_superseded)) {
            cookie->expires = is_kept ? cookie->expires : 0;
            cookie->is_superseded = cookie->is_unsaved = true;
        }
    }
    return same;
}

static void capture_one(Jar *jar, const JarRequest *context, HttpHead *response, Str *field) {
    SetCookie set = set_cookie_parse(*field, context->now);
    _cleanup_(cookie_freep) Cookie *cookie = cookie_new(&set, context);
    bool is_kept = cookie && set.is_http_only && set.value.len > 0 && context->now < set.expires;
    const Cookie *kept = cookie ? supersede(jar, context, cookie, is_kept) : NULL;
    if (is_kept && !kept)
        kept = insert(jar, TAKE(cookie), context->owner, context->now);
    if (!set.is_http_only)
        return;

    _buf_ Buf text = {};
    buf_append(&text, set.name);
    buf_printf(&text, "=%s", kept ? kept->placeholder : "");
    buf_append(&text, set.attributes);
    *field = http_keep(response, buf_str(&text));
}

void jar_capture_response(Jar *jar, const JarRequest *context, HttpHead *response) {
    FOR_EACH_OF(field, response->fields, response->n_fields)
        if (http_is_same_name(field->name, STR("Set-Cookie")))
            capture_one(jar, context, response, &field->value);
}

/* Base64 may begin with a slash too, but then has capitals. */
static bool looks_like_address(const char *value) {
    if (*value == '/' || strncasecmp(value, "%2F", 3) == 0)
        return !strpbrk(value, "GHIJKLMNOPQRSTUVWXYZ");
    return strncmp(value, "http", 4) == 0 && (strstr(value, "://") || strcasestr(value, "%3A%2F%2F"));
}

/* HttpOnly cookies also hold user names, URLs, and CSRF tokens that a page must repeat. */
bool cookie_looks_secret(const Cookie *cookie) {
    static const char *const repeated[] = {"csrf", "xsrf", "nonce", "state"};
    FOR_EACH(word, repeated)
        if (strcasestr(cookie->name, *word) && !strcasestr(cookie->name, "sess"))
            return false;
    return strlen(cookie->value) >=
               (strpbrk(cookie->value, "0123456789") ? MIN_TOKEN : MIN_TOKEN_OF_LETTERS) &&
           !looks_like_address(cookie->value);
}

json_t *cookie_to_json(const Cookie *cookie) {
    return json_pack("{ss, ss, ss, ss, ss, si, sI, si, ss, ss, sI, sb}", "name", cookie->name, "value",
                     cookie->value, "path", cookie->path, "host", cookie->host.name, "domain",
                     cookie->domain.name, "port", cookie->port, "expires",
                     cookie->expires == NEVER ? -1 : (json_int_t)cookie->expires, "same_site",
                     cookie->same_site, "stand_in", cookie->placeholder, "keeper", cookie->owner, "number",
                     (json_int_t)cookie->number, "superseded", cookie->is_superseded);
}

int cookie_from_json(json_t *json, Cookie **ret, Error *err) {
    const char *name, *value, *path, *host, *domain, *placeholder, *owner;
    json_int_t expires, number;
    int port, same_site, is_superseded;
    TRY(json_extract(json, err, "{ss, ss, ss, ss, ss, si, sI, si, ss, ss, sI, sb}", "name", &name, "value",
                     &value, "path", &path, "host", &host, "domain", &domain, "port", &port, "expires",
                     &expires, "same_site", &same_site, "stand_in", &placeholder, "keeper", &owner, "number",
                     &number, "superseded", &is_superseded));
    _cleanup_(cookie_freep) Cookie *cookie = NEW(Cookie);
    *cookie = (Cookie){xstrdup(name),
                       xstrdup(value),
                       xstrdup(path),
                       .port = (uint16_t)port,
                       .expires = expires < 0 ? NEVER : (usec_t)expires,
                       .same_site = (SameSite)same_site,
                       .number = (uint64_t)number,
                       .is_superseded = is_superseded};
    STR_COPY(cookie->placeholder, str_from(placeholder));
    STR_COPY(cookie->owner, str_from(owner));
    TRY(host_parse(str_from(host), &cookie->host, err));
    TRY(*domain ? host_parse(str_from(domain), &cookie->domain, err) : 0);
    if (!is_valid(cookie))
        return fail(err, -EBADMSG, "a stored cookie is malformed; sign in again");
    *ret = TAKE(cookie);
    return 0;
}

static bool is_worth_saving(const Cookie *cookie, const Strv *owners, usec_t now) {
    return is_current(cookie, now) && strv_contains(owners, cookie->owner);
}

static bool has_newer_version(const Jar *jar, const Cookie *cookie, const Strv *owners, usec_t now) {
    FOR_EACH_COOKIE(other, jar)
    if (other->number > cookie->number && have_same_identity(other, cookie) &&
        is_worth_saving(other, owners, now))
        return true;
    return false;
}

json_t *jar_export(const Jar *jar, const Strv *owners, usec_t now) {
    json_t *profile = json_array();
    FOR_EACH_COOKIE(cookie, jar)
    if (is_worth_saving(cookie, owners, now) && !has_newer_version(jar, cookie, owners, now))
        json_array_append_new(profile, cookie_to_json(cookie));
    return profile;
}

int jar_import(Jar *jar, const char *owner, const json_t *profile, Error *err) {
    FOR_EACH_COOKIE(cookie, jar)
    if (streq(cookie->owner, owner))
        return 0;
    for (size_t i = 0; i < json_array_size(profile); i++) {
        Cookie *cookie;
        TRY(cookie_from_json(json_array_get(profile, i), &cookie, err));
        insert(jar, cookie, owner, clock_wall());
    }
    return 0;
}
