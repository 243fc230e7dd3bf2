#include "image/oci/reference.h"

#include "base/alloc.h"

#define DOCKER_HUB_NAME "docker.io"

typedef struct {
    Str authority; /* empty if none was given */
    Str path;
    bool is_plain;
} Location;

bool is_docker_hub(Str authority) {
    return str_equal_nocase(authority, STR(DOCKER_HUB_NAME)) ||
           str_equal_nocase(authority, STR("index.docker.io")) ||
           str_equal_nocase(authority, STR(DOCKER_HUB_API));
}

bool image_is_on_disk(const char *text) {
    Str rest = str_from(text);
    return str_strip_prefix(&rest, STR("oci:")) || str_strip_prefix(&rest, STR("docker-archive:"));
}

static bool has_capital(Str text) {
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] != to_lower(text.ptr[i]))
            return true;
    return false;
}

/* Docker takes the first part for a host if it could not begin a repository's name, or has a dot. */
static Location split_name(Str text) {
    Location location = {.is_plain = str_strip_prefix(&text, STR("http://"))};
    Str first, rest;
    bool has_host = str_cut(text, '/', &first, &rest) &&
                    (location.is_plain || str_has(first, '.') || str_has(first, ':') || has_capital(first) ||
                     str_equal(first, STR("localhost")));
    return has_host ? (Location){first, rest, location.is_plain} : (Location){.path = text};
}

bool image_reference_has_host(const char *text) {
    return split_name(str_from(text)).authority.len > 0;
}

static bool is_repository(Str name) {
    for (Str rest = name, part; str_next(&rest, '/', &part);)
        if (!str_is_word(part, "-_.") || !is_alnum(part.ptr[0]) || !is_alnum(part.ptr[part.len - 1]))
            return false;
    return name.len > 0 && name.ptr[name.len - 1] != '/' && !has_capital(name);
}

static bool is_authority(Str text) {
    Str host, port;
    bool has_port = str_cut(text, ':', &host, &port);
    return str_is_word(host, "-_.") && is_alnum(host.ptr[0]) &&
           (!has_port || str_to_u64(port, UINT16_MAX, &(uint64_t){0}) == 0);
}

static int parse_mirror(const char *text, Location *ret, Error *err) {
    Str rest = str_from(text);
    ret->is_plain = !str_strip_prefix(&rest, STR("https://")) && str_strip_prefix(&rest, STR("http://"));
    str_strip_suffix(&rest, STR("/"));
    bool has_path = str_cut(rest, '/', &ret->authority, &ret->path);
    if (!is_authority(ret->authority) || (has_path && !is_repository(ret->path)))
        return fail(err, -EINVAL,
                    "\"%.200s\" does not name a mirror; write AIRLOCK_REGISTRY like mirror.example.com",
                    text);
    return 0;
}

static int refuse_name(const char *text, Error *err) {
    return fail(err, -EINVAL,
                "\"%.200s\" does not name an image; write it in lower case, like python:3.12 or "
                "registry.example.com/team/app:1.0",
                text);
}

int image_reference_parse(const char *text, const char *mirror, ImageReference *ret, Error *err) {
    Location given = split_name(str_from(text)), registry = {given.authority, {}, given.is_plain};
    Str name, digest, tag;
    bool has_digest = str_cut(given.path, '@', &name, &digest);
    if (!str_cut(name, ':', &name, &tag))
        tag = STR("latest");
    if (!is_repository(name) || !str_is_word(tag, "-_.") || tag.ptr[0] == '.' ||
        (has_digest && !(str_has(digest, ':') && str_is_word(digest, ":"))))
        return refuse_name(text, err);

    /* Docker Hub's other two names are real hosts, so whoever writes one of those gets no mirror. */
    bool is_default = given.authority.len == 0 || str_equal_nocase(given.authority, STR(DOCKER_HUB_NAME));
    bool is_from_hub = is_default || is_docker_hub(given.authority);
    if (is_from_hub)
        registry = (Location){STR(DOCKER_HUB_API)};
    if (is_default && mirror)
        TRY(parse_mirror(mirror, &registry, err));

    ImageReference reference = {.is_plain = registry.is_plain};
    _free_ char *repository = xasprintf(
        "%.*s%s%s%.*s", (int)registry.path.len, registry.path.ptr ?: "", registry.path.len ? "/" : "",
        is_from_hub && !str_has(name, '/') ? "library/" : "", (int)name.len, name.ptr);
    if (!is_authority(registry.authority) || !STR_COPY(reference.authority, registry.authority) ||
        !STR_COPY(reference.repository, str_from(repository)) ||
        !STR_COPY(reference.version, has_digest ? digest : tag))
        return refuse_name(text, err);
    *ret = reference;
    return 0;
}

char *image_reference_format(const ImageReference *reference) {
    return xasprintf("%s%s/%s%c%s", reference->is_plain ? "http://" : "", reference->authority,
                     reference->repository, strchr(reference->version, ':') ? '@' : ':', reference->version);
}
