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

/* Whether a browser would hold only the later of the two. */
static bool are_rivals(const Cookie *a, const Cookie *b) {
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

static bool covers_every_reading(const Cookie *cookie, const HttpHead *request) {
    _strv_ Strv readings = {};
    _buf_ Buf plain = {};
    if (streq(cookie->path, "/"))
        return true;
    url_decode(&plain, str_from(cookie->path));
    bool covers = request_path_interpretations(request, &readings);
    for (size_t i = 0; covers && i < readings.count; i++)
        covers = is_below(str_from(readings.items[i]), str_from(cookie->path)) ||
                 is_below(str_from(readings.items[i]), buf_str(&plain));
    return covers;
}

/* Unlike in a browser, the port counts: another one may be a stranger's. */
static bool applies(const Cookie *cookie, const JarRequest *visit) {
    return streq(cookie->keeper, visit->keeper) && visit->now < cookie->expires &&
           cookie->port == visit->port &&
           (cookie->domain.name[0] ? is_within(visit->host, &cookie->domain)
                                   : str_equal(str_from(visit->host->name), str_from(cookie->host.name))) &&
           covers_every_reading(cookie, visit->request);
}

/* A WebSocket's handshake has only its Origin. */
static bool is_cross_site(const JarRequest *visit) {
    Str site = http_field(visit->request, STR("Sec-Fetch-Site")),
        origin = http_field(visit->request, STR("Origin"));
    WebUrl url;
    if (site.ptr)
        return str_equal(site, STR("cross-site"));
    return origin.ptr &&
           (url_parse_web(origin, &url, NULL) != 1 || !hosts_have_same_owner(&url.host, visit->host));
}

/* Where the browser holds no stand-in, it cannot keep a hostile page from using the cookie, so we do. */
static bool may_go_unasked(const Cookie *cookie, const JarRequest *visit) {
    if (cookie->same_site == SAME_SITE_NONE || !is_cross_site(visit))
        return true;
    return cookie->same_site == SAME_SITE_LAX && str_equal(visit->request->method, STR("GET")) &&
           str_equal(http_field(visit->request, STR("Sec-Fetch-Dest")), STR("document"));
}

/* The kept cookies go first, where nothing of the guest's can open a quotation around them. */
typedef struct {
    Buf text, others;
    const Cookie *cookies[JAR_SIZE];
    size_t count;
} Outfit;

static void add_pair(Buf *list, Str pair) {
    buf_append(list, buf_len(list) && pair.len ? STR("; ") : STR(""));
    buf_append(list, pair);
}

/* Whether a server that honours quotes and escapes might read the next pair as a part of this one. */
static bool runs_on(const Cookie *cookie) {
    Str value = str_from(cookie->value);
    if (!str_strip_prefix(&value, STR("\"")))
        return strpbrk(cookie->name, "\"\\") || str_strip_suffix(&value, STR("\\")) ||
               memmem(value.ptr, value.len, "=\"", 2);
    size_t at = 0;
    while (at < value.len && value.ptr[at] != '"')
        at += value.ptr[at] == '\\' ? 2 : 1;
    return strpbrk(cookie->name, "\"\\") || at + 1 != value.len;
}

/* The guest may have chosen a kept cookie's value too. */
static void add_cookie(Outfit *outfit, const Cookie *cookie) {
    for (size_t i = 0; i < outfit->count; i++)
        if (are_rivals(outfit->cookies[i], cookie))
            return;
    if (runs_on(cookie))
        return;
    outfit->cookies[outfit->count++] = cookie;
    add_pair(&outfit->text, str_from(cookie->name));
    buf_printf(&outfit->text, "=%s", cookie->value);
}

/* A value of the guest's own under a kept name is dropped, or it could sign in to a session that it knows. */
static void swap_pair(const Jar *jar, const JarRequest *visit, Str pair, Outfit *outfit) {
    Str name, value;
    bool is_kept_name = false;
    str_cut(pair, '=', &name, &value);
    FOR_EACH_COOKIE(cookie, jar) {
        if (!str_equal(str_trim(name), str_from(cookie->name)))
            continue;
        if (str_equal(value, str_from(cookie->stand_in)) && applies(cookie, visit))
            add_cookie(outfit, cookie);
        is_kept_name = is_kept_name || applies(cookie, visit);
    }
    if (pair.len > 0 && !is_kept_name && !str_strip_prefix(&value, STR(COOKIE_PLACEHOLDER)))
        add_pair(&outfit->others, pair);
}

size_t jar_fill_request(const Jar *jar, const JarRequest *visit, HttpHead *request) {
    Outfit outfit = {};
    size_t pairs = 0;
    FOR_EACH_OF(field, request->fields, request->n_fields) {
        Str list = http_is_same_name(field->name, STR("Cookie")) ? field->value : STR("");
        for (Str pair; pairs < MAX_PAIRS && str_next(&list, ';', &pair); pairs++)
            swap_pair(jar, visit, str_trim(pair), &outfit);
    }
    FOR_EACH_COOKIE(cookie, jar)
    if (visit->has_profile && !cookie->is_superseded && applies(cookie, visit) &&
        may_go_unasked(cookie, visit))
        add_cookie(&outfit, cookie);

    if (!visit->sends_only_kept)
        add_pair(&outfit.text, buf_str(&outfit.others));
    buf_free(&outfit.others);
    http_remove_field(request, STR("Cookie"));
    if (buf_len(&outfit.text) > 0)
        http_add_field(request, STR("Cookie"), http_keep(request, buf_str(&outfit.text)));
    buf_free(&outfit.text);
    return outfit.count;
}

/* In a full jar the oldest goes, but first any that is not current. */
static const Cookie *insert(Jar *jar, Cookie *cookie, const char *keeper, usec_t now) {
    Cookie **place = jar->slots;
    uint64_t least = UINT64_MAX;
    cookie->number = 1;
    FOR_EACH(slot, jar->slots) {
        uint64_t worth = *slot ? (uint64_t)is_current(*slot, now) << 62 | (*slot)->number : 0;
        cookie->number = *slot ? MAX(cookie->number, (*slot)->number + 1) : cookie->number;
        place = worth < least ? slot : place;
        least = MIN(least, worth);
    }
    snprintf(cookie->stand_in, sizeof(cookie->stand_in), COOKIE_PLACEHOLDER "%.32s", random_hex(16).text);
    STR_COPY(cookie->keeper, str_from(keeper));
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

static bool is_sound(const Cookie *cookie) {
    Str name = str_from(cookie->name), value = str_from(cookie->value), path = str_from(cookie->path);
    return name.len > 0 && name.len + value.len <= MAX_PAIR && path.len <= MAX_PATH &&
           cookie->path[0] == '/' && !strpbrk(name.ptr, ";=") && !str_has(value, ';') &&
           !str_has_control(name) && !str_has_control(value) && !str_has_control(path) && str_is_utf8(name) &&
           str_is_utf8(value) && str_is_utf8(path) &&
           (!cookie->domain.name[0] || is_within(&cookie->host, &cookie->domain));
}

/* NULL for one that a browser would refuse. */
static Cookie *cookie_new(const SetCookie *set, const JarRequest *visit) {
    _cleanup_(cookie_freep) Cookie *cookie = NEW(Cookie);
    *cookie = (Cookie){str_dup(set->name),
                       str_dup(set->value),
                       str_dup(set->path.len ? set->path : default_path(visit->request)),
                       *visit->host,
                       .port = visit->port,
                       .expires = set->expires,
                       .same_site = set->same_site};
    if (set->domain.len > 0 && host_parse(set->domain, &cookie->domain, NULL) < 0)
        return NULL;
    return is_sound(cookie) ? TAKE(cookie) : NULL;
}

static bool was_shown(const Cookie *cookie, const HttpHead *request) {
    FOR_EACH_OF(field, request->fields, request->n_fields)
        if (http_is_same_name(field->name, STR("Cookie")) &&
            memmem(field->value.ptr, field->value.len, cookie->stand_in, strlen(cookie->stand_in)))
            return true;
    return false;
}

/* Retires what `successor` replaces in the browser that asked. Returns any cookie that has its value already.
 */
static const Cookie *make_way(Jar *jar, const JarRequest *visit, const Cookie *successor, bool is_kept) {
    const Cookie *same = NULL;
    FOR_EACH_COOKIE(cookie, jar) {
        if (!streq(cookie->keeper, visit->keeper) || !are_rivals(cookie, successor))
            continue;
        if (is_kept && streq(cookie->value, successor->value)) {
            cookie->expires = successor->expires;
            cookie->same_site = successor->same_site;
            cookie->is_superseded = false;
            cookie->is_unsaved = true;
            same = cookie;
        } else if (was_shown(cookie, visit->request) || (visit->has_profile && !cookie->is_superseded)) {
            cookie->expires = is_kept ? cookie->expires : 0;
            cookie->is_superseded = cookie->is_unsaved = true;
        }
    }
    return same;
}

static void keep_one(Jar *jar, const JarRequest *visit, HttpHead *response, Str *field) {
    SetCookie set = set_cookie_parse(*field, visit->now);
    _cleanup_(cookie_freep) Cookie *cookie = cookie_new(&set, visit);
    bool is_kept = cookie && set.is_http_only && set.value.len > 0 && visit->now < set.expires;
    const Cookie *kept = cookie ? make_way(jar, visit, cookie, is_kept) : NULL;
    if (is_kept && !kept)
        kept = insert(jar, TAKE(cookie), visit->keeper, visit->now);
    if (!set.is_http_only)
        return;

    _buf_ Buf text = {};
    buf_append(&text, set.name);
    buf_printf(&text, "=%s", kept ? kept->stand_in : "");
    buf_append(&text, set.attributes);
    *field = http_keep(response, buf_str(&text));
}

void jar_capture_response(Jar *jar, const JarRequest *visit, HttpHead *response) {
    FOR_EACH_OF(field, response->fields, response->n_fields)
        if (http_is_same_name(field->name, STR("Set-Cookie")))
            keep_one(jar, visit, response, &field->value);
}

/* Base64 may begin with a slash too, but then has capitals. */
static bool looks_like_address(const char *value) {
    if (*value == '/' || strncasecmp(value, "%2F", 3) == 0)
        return !strpbrk(value, "GHIJKLMNOPQRSTUVWXYZ");
    return strncmp(value, "http", 4) == 0 && (strstr(value, "://") || strcasestr(value, "%3A%2F%2F"));
}

/* Sites keep names and addresses in such cookies too, and tokens that a form or a URL must repeat. */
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
                     cookie->same_site, "stand_in", cookie->stand_in, "keeper", cookie->keeper, "number",
                     (json_int_t)cookie->number, "superseded", cookie->is_superseded);
}

int cookie_from_json(json_t *json, Cookie **ret, Error *err) {
    const char *name, *value, *path, *host, *domain, *stand_in, *keeper;
    json_int_t expires, number;
    int port, same_site, is_superseded;
    TRY(json_extract(json, err, "{ss, ss, ss, ss, ss, si, sI, si, ss, ss, sI, sb}", "name", &name, "value",
                     &value, "path", &path, "host", &host, "domain", &domain, "port", &port, "expires",
                     &expires, "same_site", &same_site, "stand_in", &stand_in, "keeper", &keeper, "number",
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
    STR_COPY(cookie->stand_in, str_from(stand_in));
    STR_COPY(cookie->keeper, str_from(keeper));
    TRY(host_parse(str_from(host), &cookie->host, err));
    TRY(*domain ? host_parse(str_from(domain), &cookie->domain, err) : 0);
    if (!is_sound(cookie))
        return fail(err, -EBADMSG, "a stored cookie is malformed; sign in again");
    *ret = TAKE(cookie);
    return 0;
}

static bool is_worth_saving(const Cookie *cookie, const Strv *keepers, usec_t now) {
    return is_current(cookie, now) && strv_contains(keepers, cookie->keeper);
}

static bool has_later_rival(const Jar *jar, const Cookie *cookie, const Strv *keepers, usec_t now) {
    FOR_EACH_COOKIE(other, jar)
    if (other->number > cookie->number && are_rivals(other, cookie) && is_worth_saving(other, keepers, now))
        return true;
    return false;
}

json_t *jar_export(const Jar *jar, const Strv *keepers, usec_t now) {
    json_t *profile = json_array();
    FOR_EACH_COOKIE(cookie, jar)
    if (is_worth_saving(cookie, keepers, now) && !has_later_rival(jar, cookie, keepers, now))
        json_array_append_new(profile, cookie_to_json(cookie));
    return profile;
}

int jar_import(Jar *jar, const char *keeper, const json_t *profile, Error *err) {
    FOR_EACH_COOKIE(cookie, jar)
    if (streq(cookie->keeper, keeper))
        return 0;
    for (size_t i = 0; i < json_array_size(profile); i++) {
        Cookie *cookie;
        TRY(cookie_from_json(json_array_get(profile, i), &cookie, err));
        insert(jar, cookie, keeper, clock_wall());
    }
    return 0;
}
