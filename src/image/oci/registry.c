#include "image/oci/registry.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "image/oci/download.h"

#define RESUME_DELAY (1 * SEC)
#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

enum {
    MAX_RESUMES = 10 /* of one blob */
};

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

/* The manifest or blob that is being read. */
typedef struct {
    bool is_manifest;
    char name[136];
    uint64_t offset;  /* how much of it the reader has had */
    uint64_t to_skip; /* how much of that the server is sending again */
    unsigned resumes;
} Item;

typedef struct {
    ImageStore store;
    HttpSource content;
    ImageReference reference;
    const RegistryAccess *access;
    Buf authorization;
    bool has_login;
    Item item;
    Download download;
} Registry;

static int explain_status(Registry *registry, const char *name, Error *err) {
    const ImageReference *reference = &registry->reference;
    const char *how_to_sign_in = registry->access->how_to_sign_in;
    unsigned status = registry->download.response.status;
    json_auto_t *answer = download_read_json(&registry->download);
    if (status == 401 || status == 403)
        return fail(err, -EACCES, "%s does not let you pull %s; check the name, %s%s", reference->authority,
                    reference->repository, registry->has_login ? "" : "or ",
                    registry->has_login ? "the user and the password" : how_to_sign_in);
    if (status == 404)
        return fail(err, -ENOENT, "%s has no %.100s in %s; check the name and the tag", reference->authority,
                    name, reference->repository);
    bool login_may_help = status == 429 && !registry->has_login;
    const char *message = json_text(json_array_get(json_object_get(answer, "errors"), 0), "message");
    return fail(err, -EIO, "%s answered %u%s%.200s; try again later%s%s", reference->authority, status,
                *message ? ": " : "", message, login_may_help ? ", or " : "",
                login_may_help ? how_to_sign_in : "");
}

static int use_token(Registry *registry, Str token, Error *err) {
    if (token.len == 0 || str_has_control(token))
        return fail(err, -EPROTO, "there is no usable token for %s; sign in again",
                    registry->reference.authority);
    buf_append(&registry->authorization, STR("Bearer "));
    buf_append(&registry->authorization, token);
    return 0;
}

/* A password goes with a GET. An identity token is exchanged with a POST, as in OAuth. */
static int fetch_token(Registry *registry, Str challenge, Str basic, Str identity_token, Error *err) {
    _buf_ Buf url = {}, service = {}, fields = {};
    challenge_get(challenge, STR("realm"), &url);
    challenge_get(challenge, STR("service"), &service);
    buf_printf(&fields, "scope=repository:%s:pull&service=", registry->reference.repository);
    url_encode(&fields, buf_str(&service));

    DownloadRequest request = {.allows_plain = registry->reference.is_plain};
    if (identity_token.len) {
        buf_append(&fields, STR("&client_id=airlock&grant_type=refresh_token&refresh_token="));
        url_encode(&fields, identity_token);
        request.form = buf_str(&fields);
    } else {
        buf_printf(&url, "%c%s", str_has(buf_str(&url), '?') ? '&' : '?', buf_cstr(&fields));
        request.authorization = basic;
    }
    request.url = buf_cstr(&url);
    TRY(download_start(&registry->download, registry->access, &request, err));

    unsigned status = registry->download.response.status;
    if (identity_token.len && (status == 400 || status == 401))
        return fail(err, -EACCES, "%s refuses your identity token, which may have expired; sign in again",
                    registry->reference.authority);
    if (status != 200)
        return explain_status(registry, "token service", err);
    json_auto_t *answer = download_read_json(&registry->download);
    const char *token = json_text(answer, *json_text(answer, "token") ? "token" : "access_token");
    return use_token(registry, str_from(token), err);
}

static int authenticate(Registry *registry, Error *err) {
    Str challenge = http_field(&registry->download.response, STR("WWW-Authenticate"));
    _cleanup_(registry_login_free) RegistryLogin login = {};
    _buf_ Buf basic = {};
    TRY(registry->access->find_login(registry->reference.authority, &login, err));
    registry->has_login =
        buf_len(&login.password) || buf_len(&login.identity_token) || buf_len(&login.access_token);
    if (buf_len(&login.password) > 0) {
        buf_append(&basic, STR("Basic "));
        base64_encode(&basic, buf_str(&login.password));
    }
    buf_clear(&registry->authorization);
    if (buf_len(&login.access_token) > 0)
        return use_token(registry, buf_str(&login.access_token), err);
    if (str_equal_nocase(str_head(challenge, 7), STR("Bearer ")))
        return fetch_token(registry, challenge, buf_str(&basic), buf_str(&login.identity_token), err);
    buf_move(&registry->authorization, &basic);
    return 0;
}

static bool is_on_loopback(const ImageReference *reference) {
    Str host, port;
    str_cut(str_from(reference->authority), ':', &host, &port);
    return str_equal(host, STR("localhost")) ||
           (str_strip_prefix(&host, STR("127.")) && strspn(host.ptr, "0123456789.") == host.len);
}

static int request_item(Registry *registry, Error *err) {
    ImageReference *reference = &registry->reference;
    const Item *item = &registry->item;
    _free_ char *url =
        xasprintf("http%s://%s/v2/%s/%s/%s", reference->is_plain ? "" : "s", reference->authority,
                  reference->repository, item->is_manifest ? "manifests" : "blobs", item->name);
    const DownloadRequest request = {url, STR(MANIFEST_TYPES ", */*"), buf_str(&registry->authorization),
                                     .offset = item->offset, .allows_plain = reference->is_plain};
    int r = download_start(&registry->download, registry->access, &request, err);
    if (r != -EPROTONOSUPPORT || reference->is_plain || !is_on_loopback(reference))
        return r;
    reference->is_plain = true;
    return request_item(registry, err);
}

/* Only the registry itself may ask who we are, not a host that it redirects to. It asks again whenever our
 * token has expired. */
static int open_item(Registry *registry, Error *err) {
    const Download *download = &registry->download;
    Item *item = &registry->item;
    TRY(request_item(registry, err));
    if (download->response.status == 401 && !download->is_other_origin) {
        TRY(authenticate(registry, err));
        TRY(request_item(registry, err));
    }
    bool is_partial = download->response.status == 206 && item->offset > 0;
    item->to_skip = is_partial ? 0 : item->offset;
    return is_partial || download->response.status == 200 ? 0 : explain_status(registry, item->name, err);
}

/* A manifest is not resumed, as its tag may have moved. A blob's digest shows whether its parts fit. */
static int read_content(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Registry *registry = (Registry *)((char *)source - offsetof(Registry, content));
    HttpSource *content = &registry->download.content;
    Item *item = &registry->item;
    for (Str piece;;) {
        Error why;
        int r = content->read(content, &piece, deadline, &why);
        if (r > 0) {
            size_t skipped = MIN(item->to_skip, piece.len);
            item->to_skip -= skipped;
            item->offset += piece.len - skipped;
            *ret = str_skip(piece, skipped);
            if (ret->len > 0)
                return 1;
        } else if (r != -EIO) {
            return r;
        } else if (item->is_manifest || item->resumes++ == MAX_RESUMES) {
            return fail(err, r, "%s; try again", why.message);
        } else {
            TRY(registry->access->wait_to_retry(RESUME_DELAY, why.message));
            TRY(open_item(registry, err));
        }
    }
}

static int open_in_registry(ImageStore *store, bool is_manifest, const char *name, HttpSource **ret,
                            Error *err) {
    Registry *registry = (Registry *)store;
    registry->item = (Item){is_manifest};
    STR_COPY(registry->item.name, str_from(name));
    *ret = &registry->content;
    return open_item(registry, err);
}

static void registry_free(ImageStore *store) {
    Registry *registry = (Registry *)store;
    download_close(&registry->download);
    buf_free(&registry->authorization);
    free(registry);
}

ImageStore *registry_new(const ImageReference *reference, const RegistryAccess *access) {
    Registry *registry = NEW(Registry);
    *registry = (Registry){
        {open_in_registry, registry_free}, {read_content}, *reference, access, .download = DOWNLOAD_CLOSED};
    return &registry->store;
}
