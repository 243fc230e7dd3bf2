#include "template/dockerfile/inputs.h"

#include "archive/copy_sources.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/text.h"
#include "crypto/primitives.h"
#include "template/dockerfile/dockerignore.h"

struct BuildInput {
    char *key, *description;
    const Image *image; /* with `layer`; or else */
    size_t layer;
    TarSources sources;
    bool is_archive; /* its one source is unpacked */
};

int build_inputs_set_context(BuildInputs *supplies, const char *folder, const char *dockerfile, Error *err) {
    struct stat status;
    if (!(supplies->context = realpath(folder, NULL)) || stat(folder, &status) < 0 ||
        !S_ISDIR(status.st_mode))
        return fail(err, -ENOENT, "there is no folder %s; name the one that COPY should take its files from",
                    folder);
    _free_ char *own = xasprintf("%s.dockerignore", dockerfile),
                *common = xasprintf("%s/.dockerignore", folder);
    const char *path = path_exists(own) ? own : common;
    _buf_ Buf text = {};
    int r = text_read_file(path, MIB, &text, err);
    dockerignore_parse(buf_str(&text), &supplies->ignored);
    return r < 0 && r != -ENOENT ? fail_context(err, r, "cannot read %s", path) : 0;
}

void build_inputs_free(BuildInputs *supplies) {
    FOR_EACH_OF(supply, supplies->items, supplies->count) {
        free(supply->key);
        free(supply->description);
        tar_sources_free(&supply->sources);
    }
    FOR_EACH_OF(image, supplies->images, supplies->n_images) {
        image_close(*image);
        free(*image);
    }
    free(supplies->items);
    free(supplies->images);
    free(supplies->context);
    strv_free(&supplies->ignored);
}

int build_inputs_add_image(BuildInputs *supplies, const char *reference, const RegistryAccess *access,
                           json_t *uploads, const json_t **config, Error *err) {
    Image *image = *APPEND(supplies->images, supplies->n_images) = NEW(Image);
    TRY(image_open(reference, access, image, err));
    for (size_t i = 0, count = json_array_size(image->layers); i < count; i++) {
        BuildInput *supply = APPEND(supplies->items, supplies->count);
        *supply =
            (BuildInput){xasprintf(LAYER_KEY_PREFIX "%s",
                                   strchr(json_text(json_array_get(image->layers, i), "diff_id"), ':') + 1),
                         xasprintf("layer %zu of %zu of %s", i + 1, count, reference), image, i};
        json_array_append_new(uploads, json_string(supply->key));
    }
    *config = image->config;
    return 0;
}

static TarChoice choose(const void *context, const char *path) {
    const BuildInputs *supplies = context;
    _free_ char *inside = path_clean(str_skip(str_from(path), strlen(supplies->context)));
    return *inside ? dockerignore_choose(&supplies->ignored, inside) : TAR_KEEP;
}

static int send_files(const BuildInput *supply, bool is_for_digest, TarStream out, Error *err) {
    TarSources sources = supply->sources;
    sources.is_for_digest = is_for_digest;
    return supply->is_archive ? archive_file_read(sources.paths.items[0], out, err)
                              : tar_pack_sources(&sources, out, err);
}

static int add_to_digest(void *hasher, Str *piece, Error *err) {
    hasher_add(hasher, *piece);
    return 0;
}

/* Times and owners are no part of it, so a fresh checkout rebuilds nothing. */
static int make_key(const BuildInput *supply, char **ret, Error *err) {
    _hasher_ Hasher hasher = {};
    TRY(send_files(supply, true, (TarStream){add_to_digest, &hasher}, err));
    *ret = xasprintf("%s-%s", supply->is_archive ? "archive" : "files", hasher_finish(&hasher).hex);
    return 0;
}

/* Takes what `sources` holds. */
static int add_supply(BuildInputs *supplies, TarSources *sources, bool is_archive, json_t *uploads,
                      Error *err) {
    if (sources->paths.count == 0)
        return 0;
    BuildInput *supply = APPEND(supplies->items, supplies->count);
    *supply = (BuildInput){.description = xasprintf("%s%s", sources->paths.items[0],
                                                    sources->paths.count > 1 ? " and more" : ""),
                           .sources = *sources,
                           .is_archive = is_archive};
    sources->paths = sources->names = (Strv){};
    TRY(make_key(supply, &supply->key, err));
    return json_array_append_new(uploads, json_string(supply->key));
}

int build_inputs_add_files(BuildInputs *supplies, const Strv *patterns, json_t *uploads, json_t *archives,
                           Error *err) {
    _cleanup_(tar_sources_free) TarSources found = {.choose = choose, .context = supplies}, plain = found,
                                           archive = found;
    for (size_t i = 0; i < patterns->count; i++)
        TRY(copy_sources_add(&found, supplies->context, patterns->items[i], err));
    for (size_t i = 0; i < found.paths.count; i++) {
        bool is_archive = archives && !streq(found.names.items[i], ".") &&
                          TRY(archive_file_check(found.paths.items[i], err));
        TarSources *into = is_archive ? &archive : &plain;
        STRV_ADD(&into->paths, found.paths.items[i]);
        STRV_ADD(&into->names, found.names.items[i]);
        TRY(add_supply(supplies, &archive, true, archives, err));
    }
    return add_supply(supplies, &plain, false, uploads, err);
}

static const BuildInput *find(const BuildInputs *supplies, const char *key) {
    FOR_EACH_OF(supply, supplies->items, supplies->count)
        if (streq(supply->key, key))
            return supply;
    return NULL;
}

const char *build_inputs_describe(const BuildInputs *supplies, const char *key) {
    const BuildInput *supply = find(supplies, key);
    return supply ? supply->description : key;
}

int build_inputs_send(const BuildInputs *supplies, const char *key, TarStream out, Error *err) {
    const BuildInput *supply = find(supplies, key);
    if (!supply)
        return fail(err, -EPROTO, "the server asks for something that is no part of this build");
    if (supply->image)
        return image_read_layer(supply->image, supply->layer, out, err);

    _free_ char *key_now = NULL;
    TRY(send_files(supply, false, out, err));
    TRY(make_key(supply, &key_now, err));
    return streq(key_now, key)
               ? 0
               : fail(err, -EAGAIN, "%s changed during the build; build again", supply->description);
}
