#include "image/oci/image.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "http/content_coding.h"
#include "image/oci/download.h"
#include "vmm/arch.h"

#define SHA256 "sha256:"

enum {
    MAX_DOCUMENT = 8 * MIB,
    MAX_NESTING = 4,
    MAX_LAYERS = 256,
    MAX_ZSTD_WINDOW_LOG = 29, /* 512 MiB, as in Docker */
    TAR_HEADER = 512,
};

DEFINE_CLEANUP(HttpSource *, decoder_free)

static int check_digest_form(const char *digest, Error *err) {
    Str hex = str_from(digest);
    if (!str_strip_prefix(&hex, STR(SHA256)) || hex.len != 64 ||
        strspn(hex.ptr, "0123456789abcdef") != hex.len)
        return fail(err, -EBADMSG, "\"%.100s\" is not a SHA-256 digest, and no other kind is supported",
                    digest);
    return 0;
}

static int check_digest(Sha256 found, const char *expected, Error *err) {
    TRY(check_digest_form(expected, err));
    if (!streq(found.hex, expected + strlen(SHA256)))
        return fail(err, -EBADMSG,
                    "what should have the digest %s has " SHA256
                    "%s; get the image again, from a source that you trust",
                    expected, found.hex);
    return 0;
}

/* Reads a manifest, an index or a config. If `name` is a digest, the content must match it. */
static int read_document(ImageStore *store, bool is_manifest, const char *name, json_t **ret, Error *err) {
    HttpSource *source;
    _buf_ Buf text = {};
    bool is_digest = strchr(name, ':');
    TRY(is_digest ? check_digest_form(name, err) : 0);
    TRY(store->open(store, is_manifest, name, &source, err));
    if (!TRY(http_source_read_all(source, &text, MAX_DOCUMENT, NEVER, err)))
        return fail(err, -EFBIG, "its document %.100s is larger than 8 MiB", name);
    TRY(is_digest ? check_digest(sha256(buf_str(&text)), name, err) : 0);
    if (json_check_depth(buf_str(&text), JSON_MAX_INPUT_DEPTH, NULL) < 0)
        return fail(err, -EBADMSG, "its document %.100s is nested more than %d deep", name,
                    JSON_MAX_INPUT_DEPTH);
    if (json_parse(buf_str(&text), 0, ret, NULL) < 0)
        return fail(err, -EBADMSG, "its document %.100s is not JSON", name);
    return 0;
}

static bool is_for_this_host(const json_t *platform) {
    return streq(json_text(platform, "os"), "linux") &&
           streq(json_text(platform, "architecture"), arch.debian_name);
}

static int wrong_platform(Error *err) {
    return fail(err, ERR_INCOMPATIBLE, "it has nothing for linux/%s, and a guest has its host's architecture",
                arch.debian_name);
}

/* `tag` may be NULL. */
static int choose_manifest(const json_t *index, const char *tag, const char **ret, Error *err) {
    size_t i, n_named = 0;
    const json_t *entry;
    const char *chosen_tag = NULL;
    json_array_foreach(json_object_get(index, "manifests"), i, entry) {
        const json_t *platform = json_object_get(entry, "platform");
        const char *its_tag =
            json_text(json_object_get(entry, "annotations"), "org.opencontainers.image.ref.name");
        if (tag && !streq(its_tag, tag))
            continue;
        n_named++;
        if (platform && !is_for_this_host(platform))
            continue;
        if (chosen_tag && !streq(chosen_tag, its_tag))
            return fail(err, -EINVAL, "it holds several images; name one, as in oci:DIR:%.50s", its_tag);
        if (!chosen_tag)
            *ret = json_text(entry, "digest");
        chosen_tag = its_tag;
    }
    if (n_named == 0)
        return fail(err, -ENOENT, "it holds no image%s%.100s", tag ? " with the tag " : "", tag ?: "");
    return chosen_tag ? check_digest_form(*ret, err) : wrong_platform(err);
}

/* Takes ownership of `layers`, and adds to each its diff_id from the config. */
static int read_config(Image *image, const char *name, json_t *layers, Error *err) {
    json_auto_t *document = NULL;
    image->layers = layers;
    TRY(read_document(image->store, false, name, &document, err));
    if (!is_for_this_host(document))
        return wrong_platform(err);
    const json_t *diff_ids = json_object_get(json_object_get(document, "rootfs"), "diff_ids");
    if (json_array_size(diff_ids) != json_array_size(layers) || json_array_size(layers) > MAX_LAYERS)
        return fail(err, -EBADMSG, "it has more than %d layers, or not those that its configuration lists",
                    MAX_LAYERS);
    for (size_t i = 0; i < json_array_size(layers); i++) {
        TRY(check_digest_form(json_string_value(json_array_get(diff_ids, i)) ?: "", err));
        json_object_set(json_array_get(layers, i), "diff_id", json_array_get(diff_ids, i));
    }
    image->config = json_incref(json_object_get(document, "config"));
    return 0;
}

static int read_manifest(Image *image, const char *name, const char *tag, unsigned depth, Error *err) {
    json_auto_t *document = NULL, *layers = json_array();
    TRY(read_document(image->store, true, name, &document, err));
    if (json_object_get(document, "manifests") && depth < MAX_NESTING) {
        const char *digest = "";
        TRY(choose_manifest(document, tag, &digest, err));
        return read_manifest(image, digest, NULL, depth + 1, err);
    }
    const char *config = json_text(json_object_get(document, "config"), "digest");
    if (check_digest_form(config, NULL) < 0)
        return fail(err, -EBADMSG, "its manifest is not that of an OCI image, nor of Docker's second schema");
    size_t i;
    const json_t *layer;
    json_array_foreach(json_object_get(document, "layers"), i, layer) {
        const char *digest = json_text(layer, "digest");
        TRY(check_digest_form(digest, err));
        json_array_append_new(layers, json_pack("{ss, ss, sO*}", "name", digest, "digest", digest, "size",
                                                json_object_get(layer, "size")));
    }
    return read_config(image, config, TAKE(layers), err);
}

static bool array_contains(const json_t *array, const char *text) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (streq(json_string_value(json_array_get(array, i)) ?: "", text))
            return true;
    return false;
}

static int read_docker_manifest(Image *image, const char *tag, Error *err) {
    json_auto_t *images = NULL;
    TRY(read_document(image->store, true, "manifest.json", &images, err));
    const json_t *chosen = !tag && json_array_size(images) == 1 ? json_array_get(images, 0) : NULL;
    for (size_t i = 0; tag && i < json_array_size(images); i++)
        if (array_contains(json_object_get(json_array_get(images, i), "RepoTags"), tag))
            chosen = json_array_get(images, i);
    if (!chosen)
        return fail(err, -ENOENT,
                    "it holds several images, or not that one; write docker-archive:FILE:NAME:TAG");

    const json_t *names = json_object_get(chosen, "Layers");
    json_t *layers = json_array();
    for (size_t i = 0; i < json_array_size(names); i++)
        json_array_append_new(layers, json_pack("{sO}", "name", json_array_get(names, i)));
    return read_config(image, json_text(chosen, "Config"), layers, err);
}

static int parse_reference(const char *text, const RegistryAccess *access, ImageReference *ret, Error *err) {
    if (access->refuses_http && strncmp(text, "http://", strlen("http://")) == 0)
        return fail(err, -EACCES, "this build pulls only over TLS; remove the http://");
    return image_reference_parse(text, access->mirror, ret, err);
}

static int open_in_registry(const char *reference, Image *image, Error *err) {
    ImageReference parsed;
    TRY(parse_reference(reference, image->access, &parsed, err));
    image->store = registry_new(&parsed, image->access);
    return read_manifest(image, parsed.version, NULL, 0, err);
}

static int open_on_disk(const char *reference, Image *image, Error *err) {
    if (!image->access->reads_disk)
        return fail(err, -EACCES, "this build reads no image from a folder or a file; push it to a registry");
    Str kind, rest, path, tag = {};
    str_cut(str_from(reference), ':', &kind, &rest);
    bool has_tag = !path_exists(rest.ptr) && str_cut(rest, ':', &path, &tag);
    _free_ char *place = str_dup(has_tag ? path : rest);
    TRY(image_store_on_disk(place, &image->store, err));
    return str_equal(kind, STR("oci")) ? read_manifest(image, "index.json", has_tag ? tag.ptr : NULL, 0, err)
                                       : read_docker_manifest(image, has_tag ? tag.ptr : NULL, err);
}

int image_open(const char *reference, const RegistryAccess *access, Image *ret, Error *err) {
    _cleanup_(image_close) Image image = {.access = access};
    int r = (image_is_on_disk(reference) ? open_on_disk : open_in_registry)(reference, &image, err);
    if (r < 0)
        return fail_context(err, r, "cannot use the image %.200s", reference);
    *ret = image;
    image = (Image){};
    return 0;
}

Sha256 image_identity(const Image *image) {
    _buf_ Buf text = {};
    json_append(&text, image->config ?: json_null());
    for (size_t i = 0; i < json_array_size(image->layers); i++)
        buf_append(&text, str_from(json_text(json_array_get(image->layers, i), "diff_id")));
    return sha256(buf_str(&text));
}

void image_close(Image *image) {
    if (image->store)
        image->store->free(image->store);
    json_decref(image->config);
    json_decref(image->layers);
}

/* Hashes a blob and limits its length. `start` holds its first bytes, read ahead to detect compression. */
typedef struct {
    HttpSource source, *inner;
    uint64_t left;
    PullProgress *progress;
    Buf start;
    bool gave_start, is_at_end;
    Hasher hasher;
} VerifiedSource;

static void verified_source_free(VerifiedSource *verified) {
    buf_free(&verified->start);
    hasher_free(&verified->hasher);
}

static int read_verified(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    VerifiedSource *verified = (VerifiedSource *)source;
    if (!verified->gave_start && buf_len(&verified->start) > 0)
        *ret = buf_str(&verified->start);
    else if (verified->is_at_end || !TRY(verified->inner->read(verified->inner, ret, deadline, err)))
        return 0;
    verified->gave_start = true;
    if (ret->len > verified->left)
        return fail(err, -EBADMSG,
                    "it is longer than its manifest says; get the image again, from a source that you trust");
    verified->left -= ret->len;
    verified->progress->done += ret->len;
    hasher_add(&verified->hasher, *ret);
    return 1;
}

/* Detects compression from the first bytes, as media types are often wrong. Gives NULL if there is none. */
static int find_coding(Str start, const char **ret, Error *err) {
    static const struct {
        Str magic;
        const char *name;
    } codings[] = {{{"\x1f\x8b", 2}, "gzip"},
                   {{"\x28\xb5\x2f\xfd", 4}, "zstd"},
                   {{"\xfd"
                     "7zXZ",
                     5},
                    "xz"},
                   {{"BZh91AY", 7}, "bzip2"}};
    *ret = NULL;
    FOR_EACH(coding, codings)
        if (str_equal(str_head(start, coding->magic.len), coding->magic))
            *ret = coding->name;
    return *ret && !coding_is_known(str_from(*ret))
               ? fail(err, -EOPNOTSUPP, "it is compressed with %s; use gzip or zstd", *ret)
               : 0;
}

/* `layer` has the size and the digests to verify, if it has any. It and `progress` may be NULL. */
static int decompress(HttpSource *raw, const json_t *layer, PullProgress *progress, TarStream out,
                      Error *err) {
    const json_t *size = json_object_get(layer, "size");
    PullProgress unused;
    progress = progress ?: &unused;
    *progress = (PullProgress){.total = json_u64(layer, "size")};
    _cleanup_(verified_source_free) VerifiedSource verified = {
        {read_verified}, raw, size ? (uint64_t)json_integer_value(size) : UINT64_MAX, progress};
    const char *coding;
    verified.is_at_end = TRY(http_source_read_all(raw, &verified.start, TAR_HEADER, NEVER, err));
    TRY(find_coding(buf_str(&verified.start), &coding, err));

    _cleanup_(decoder_freep) HttpSource *decoder =
        coding ? decoder_new(str_from(coding), &verified.source) : NULL;
    if (decoder)
        decoder_allow_window(decoder, MAX_ZSTD_WINDOW_LOG);
    HttpSource *plain = decoder ?: &verified.source;
    _hasher_ Hasher hasher = {};
    for (Str piece; TRY(plain->read(plain, &piece, NEVER, err));) {
        hasher_add(&hasher, piece);
        TRY(out.transfer(out.context, &piece, err));
    }
    if (json_object_get(layer, "digest"))
        TRY(check_digest(hasher_finish(&verified.hasher), json_text(layer, "digest"), err));
    return json_object_get(layer, "diff_id")
               ? check_digest(hasher_finish(&hasher), json_text(layer, "diff_id"), err)
               : 0;
}

int image_read_layer(const Image *image, size_t index, TarStream out, Error *err) {
    const json_t *layer = json_array_get(image->layers, index);
    HttpSource *raw;
    int r = image->store->open(image->store, false, json_text(layer, "name"), &raw, err)
                ?: decompress(raw, layer, image->access->progress, out, err);
    return r < 0 ? fail_context(err, r, "layer %zu (%.80s)", index + 1, json_text(layer, "name")) : 0;
}

int artifact_read(const char *name, const char *digest, const char *type, const RegistryAccess *access,
                  TarStream out, Error *err) {
    ImageReference reference;
    TRY(parse_reference(name, access, &reference, err));
    if (*digest) {
        TRY(check_digest_form(digest, err));
        STR_COPY(reference.version, str_from(digest));
    }
    _cleanup_(image_close) Image artifact = {registry_new(&reference, access)};
    json_auto_t *manifest = NULL;
    HttpSource *raw;
    TRY(read_document(artifact.store, true, reference.version, &manifest, err));
    if (!streq(json_text(json_object_get(manifest, "config"), "mediaType"), type))
        return fail(err, -EBADMSG, "it is not of the type %s; check its name", type);
    const json_t *layer = json_array_get(json_object_get(manifest, "layers"), 0);
    TRY(check_digest_form(json_text(layer, "digest"), err));
    TRY(artifact.store->open(artifact.store, false, json_text(layer, "digest"), &raw, err));
    return decompress(raw, layer, NULL, out, err);
}

int archive_url_read(const char *url, const char *digest, const RegistryAccess *access, TarStream out,
                     Error *err) {
    _cleanup_(download_close) Download download = DOWNLOAD_CLOSED;
    json_auto_t *expected = json_pack("{ss*}", "digest", *digest ? digest : NULL);
    TRY(download_start(&download, access, &(DownloadRequest){url}, err));
    if (download.response.status != 200)
        return fail(err, -EIO, "%s answered %u; check the URL", download.host.name, download.response.status);
    return decompress(&download.content, expected, NULL, out, err);
}
