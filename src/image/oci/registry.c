#include "image/oci/registry.h"

#include "base/alloc.h"
#include "base/json.h"
#include "crypto/primitives.h"
#include "http/http1_io.h"
#include "http/url.h"

#define IO_TIMEOUT (2 * MINUTE)
#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

enum {
    MAX_REDIRECTS = 8,
    MAX_ANSWER = 256 * KIB,
};

static bool looks_like_host(Str part) {
    return str_has(part, '.') || str_has(part, ':') || str_equal(part, STR("localhost"));
}

int image_reference_parse(const char *text, const char *fallback, ImageReference *ret, Error *err) {
    Str rest = str_from(text), authority, path, digest, repository, tag;
    ImageReference reference = {.is_plain = str_strip_prefix(&rest, STR("http://"))};
    bool has_host =
        str_cut(rest, '/', &authority, &path) && (reference.is_plain || looks_like_host(authority));
    if (!has_host && !fallback)
        return fail(err, -EINVAL,
                    "\"%.200s\" names no registry; write it like registry.example.com/team/app:1.0, or put "
                    "the host of your usual one in AIRLOCK_REGISTRY",
                    text);
    if (!has_host) {
        authority = str_from(fallback);
        path = rest;
    }
    bool has_digest = str_cut(path, '@', &path, &digest);
    if (!str_cut(path, ':', &repository, &tag))
        tag = STR("latest");

    /* Where a registry serves as the default, its own images are by custom in "library". */
    _free_ char *name = xasprintf("%s%.*s", has_host || str_has(repository, '/') ? "" : "library/",
                                  (int)repository.len, repository.ptr);
    if (!str_is_word(authority, "-_.:") || !str_is_word(repository, "-_./") || !str_is_word(tag, "-_.") ||
        (has_digest && !(str_has(digest, ':') && str_is_word(digest, ":"))) ||
        !STR_COPY(reference.authority, authority) || !STR_COPY(reference.repository, str_from(name)) ||
        !STR_COPY(reference.version, has_digest ? digest : tag))
        return fail(err, -EINVAL,
                    "\"%.200s\" does not name an image; write it like registry.example.com/team/app:1.0",
                    text);
    *ret = reference;
    return 0;
}

bool challenge_get(Str challenge, Str name, Buf *out) {
    Str scheme, rest, key;
    str_cut(challenge, ' ', &scheme, &rest);
    while (str_cut(rest, '=', &key, &rest)) {
        str_strip_prefix(&key, STR(","));
        bool is_wanted = str_equal_nocase(str_trim(key), name);
        char end = str_strip_prefix(&rest, STR("\"")) ? '"' : ',';
        for (; rest.len > 0 && rest.ptr[0] != end; rest = str_skip(rest, 1)) {
            rest = str_skip(rest, end == '"' && rest.ptr[0] == '\\');
            if (is_wanted)
                buf_append(out, str_head(rest, 1));
        }
        if (is_wanted)
            return true;
        rest = str_trim(str_skip(rest, 1));
    }
    return false;
}

typedef struct {
    ImageStore store;
    HttpSource content;
    ImageReference reference;
    const RegistryAccess *access;
    Buf authorization;
    bool has_credentials;
    bool is_other_origin; /* the response came after a redirect to another origin */

    Conn conn;
    HttpHead response;
    HttpBody body;
} Registry;

static void end_exchange(Registry *registry) {
    conn_close(&registry->conn);
    http_head_free(&registry->response);
    http_body_free(&registry->body);
}

static int read_content(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Registry *registry = (Registry *)((char *)source - offsetof(Registry, content));
    int r = http_read_piece(&registry->conn, &registry->body, ret, after(IO_TIMEOUT), NULL);
    return r < 0 ? fail(err, -EIO, "the download from %s broke off; try again", registry->reference.authority)
                 : r;
}

static int get_once(Registry *registry, const char *text, Str authorization, Error *err) {
    WebUrl url;
    end_exchange(registry);
    bool with_tls = TRY(url_parse_web(str_from(text), &url, err));
    if (!with_tls && !registry->reference.is_plain)
        return fail(err, -EPROTO, "%s redirects to %s without TLS, which is refused",
                    registry->reference.authority, url.host.name);
    TRY(registry->access->connect(&url, with_tls, &registry->conn, err));

    _head_ HttpHead request = {.method = STR("GET"), .target = url.rest.len ? url.rest : STR("/")};
    http_add_field(&request, STR("Host"), url.authority);
    http_add_field(&request, STR("User-Agent"), STR("airlock/" AIRLOCK_VERSION));
    http_add_field(&request, STR("Accept"), STR(MANIFEST_TYPES ", */*"));
    if (authorization.len)
        http_add_field(&request, STR("Authorization"), authorization);
    int r = http_send_head(&registry->conn, &request, after(IO_TIMEOUT))
                ?: http_read_response(&registry->conn, request.method, &registry->response, after(IO_TIMEOUT),
                                      NULL);
    registry->body = http_body_start(&registry->response);
    return r < 0 ? fail_code(err, r, "%s did not answer", url.host.name) : 0;
}

/* Up to the third slash. */
static Str origin_of(const char *url) {
    const char *authority = strstr(url, "//");
    return (Str){url, authority ? (size_t)(authority + 2 - url) + strcspn(authority + 2, "/?") : 0};
}

/* Credentials follow no redirect to another origin. */
static int get(Registry *registry, const char *first, Str authorization, Error *err) {
    _free_ char *url = xstrdup(first);
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        registry->is_other_origin = !str_equal(origin_of(url), origin_of(first));
        TRY(get_once(registry, url, registry->is_other_origin ? STR("") : authorization, err));
        Str location = http_field(&registry->response, STR("Location"));
        if (registry->response.status / 100 != 3 || location.len == 0)
            return 0;
        _free_ char *former = TAKE(url);
        Str origin = location.ptr[0] == '/' ? origin_of(former) : STR("");
        url = xasprintf("%.*s%.*s", (int)origin.len, origin.ptr, (int)location.len, location.ptr);
    }
    return fail(err, -ELOOP, "%s redirects without end", registry->reference.authority);
}

static json_t *read_answer(Registry *registry) {
    _buf_ Buf text = {};
    json_t *answer = NULL;
    http_read_body(&registry->conn, &registry->body, MAX_ANSWER, &text, after(IO_TIMEOUT), NULL);
    json_parse_object(buf_str(&text), &answer, NULL);
    return answer;
}

static int explain_status(Registry *registry, const char *name, Error *err) {
    const ImageReference *reference = &registry->reference;
    unsigned status = registry->response.status;
    json_auto_t *answer = read_answer(registry);
    if (status == 401 || status == 403)
        return fail(err, -EACCES, "%s does not let you pull %s; check the name, %s%s", reference->authority,
                    reference->repository, registry->has_credentials ? "" : "or ",
                    registry->has_credentials ? "the user and the password"
                                              : registry->access->how_to_sign_in);
    if (status == 404)
        return fail(err, -ENOENT, "%s has no %.100s in %s; check the name and the tag", reference->authority,
                    name, reference->repository);
    return fail(err, -EIO, "%s answered %u %.200s; try again later", reference->authority, status,
                json_text(json_array_get(json_object_get(answer, "errors"), 0), "message"));
}

static int fetch_token(Registry *registry, Str challenge, Str basic, Error *err) {
    _buf_ Buf url = {}, service = {};
    challenge_get(challenge, STR("realm"), &url);
    challenge_get(challenge, STR("service"), &service);
    buf_printf(&url, "%cscope=repository:%s:pull&service=", str_has(buf_str(&url), '?') ? '&' : '?',
               registry->reference.repository);
    url_encode(&url, buf_str(&service));
    TRY(get(registry, buf_cstr(&url), basic, err));
    if (registry->response.status != 200)
        return explain_status(registry, "token service", err);

    json_auto_t *answer = read_answer(registry);
    const char *token =
        *json_text(answer, "token") ? json_text(answer, "token") : json_text(answer, "access_token");
    if (!*token || str_has_control(str_from(token)))
        return fail(err, -EPROTO, "the token service of %s gave no token", registry->reference.authority);
    buf_printf(&registry->authorization, "Bearer %s", token);
    return 0;
}

static int authenticate(Registry *registry, Error *err) {
    Str challenge = http_field(&registry->response, STR("WWW-Authenticate"));
    _buf_ Buf credentials = {}, basic = {};
    TRY(registry->access->credentials(registry->reference.authority, &credentials, err));
    registry->has_credentials = buf_len(&credentials) > 0;
    if (registry->has_credentials) {
        buf_append(&basic, STR("Basic "));
        base64_encode(&basic, buf_str(&credentials));
    }
    buf_clear(&registry->authorization);
    if (str_equal_nocase(str_head(challenge, 7), STR("Bearer ")))
        return fetch_token(registry, challenge, buf_str(&basic), err);
    buf_move(&registry->authorization, &basic);
    return 0;
}

static bool is_on_loopback(const ImageReference *reference) {
    Str host, port;
    str_cut(str_from(reference->authority), ':', &host, &port);
    return str_equal(host, STR("localhost")) ||
           (str_strip_prefix(&host, STR("127.")) && strspn(host.ptr, "0123456789.") == host.len);
}

static int get_from_registry(Registry *registry, const char *kind, const char *name, Error *err) {
    ImageReference *reference = &registry->reference;
    _free_ char *url = xasprintf("http%s://%s/v2/%s/%s/%s", reference->is_plain ? "" : "s",
                                 reference->authority, reference->repository, kind, name);
    int r = get(registry, url, buf_str(&registry->authorization), err);
    if (r != -EPROTONOSUPPORT || reference->is_plain || !is_on_loopback(reference))
        return r;
    reference->is_plain = true;
    return get_from_registry(registry, kind, name, err);
}

/* Only the registry itself may ask who we are, not a host that it redirects to. */
static int open_in_registry(ImageStore *store, bool is_manifest, const char *name, HttpSource **ret,
                            Error *err) {
    Registry *registry = (Registry *)store;
    const char *kind = is_manifest ? "manifests" : "blobs";
    TRY(get_from_registry(registry, kind, name, err));
    if (registry->response.status == 401 && !registry->is_other_origin) {
        TRY(authenticate(registry, err));
        TRY(get_from_registry(registry, kind, name, err));
    }
    *ret = &registry->content;
    return registry->response.status == 200 ? 0 : explain_status(registry, name, err);
}

static void registry_free(ImageStore *store) {
    Registry *registry = (Registry *)store;
    end_exchange(registry);
    buf_free(&registry->authorization);
    free(registry);
}

ImageStore *registry_new(const ImageReference *reference, const RegistryAccess *access) {
    Registry *registry = NEW(Registry);
    *registry = (Registry){
        {open_in_registry, registry_free}, {read_content}, *reference, access, .conn = CONN_CLOSED};
    return &registry->store;
}
