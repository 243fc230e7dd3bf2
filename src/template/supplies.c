#include "template/supplies.h"

#include "base/alloc.h"
#include "base/crypto.h"
#include "base/fs.h"
#include "base/text.h"
#include "template/ignore.h"
#include "wire/sources.h"

struct Supply {
    char *key, *description;
    const Image *image; /* with `layer`; or else */
    size_t layer;
    TreeSources sources;
    bool is_archive; /* its one source is unpacked */
};

int supplies_set_context(Supplies *supplies, const char *folder, const char *dockerfile, Error *err) {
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
    ignore_parse(buf_str(&text), &supplies->ignored);
    return r < 0 && r != -ENOENT ? fail_context(err, r, "cannot read %s", path) : 0;
}

void supplies_free(Supplies *supplies) {
    FOR_EACH_OF(supply, supplies->items, supplies->count) {
        free(supply->key);
        free(supply->description);
        tree_sources_free(&supply->sources);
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

int supplies_add_image(Supplies *supplies, const char *reference, const RegistryAccess *access,
                       json_t *uploads, const json_t **config, Error *err) {
    Image *image = *APPEND(supplies->images, supplies->n_images) = NEW(Image);
    TRY(image_open(reference, access, image, err));
    for (size_t i = 0, count = json_array_size(image->layers); i < count; i++) {
        Supply *supply = APPEND(supplies->items, supplies->count);
        *supply = (Supply){xasprintf(LAYER_KEY_PREFIX "%s",
                                     strchr(json_text(json_array_get(image->layers, i), "diff_id"), ':') + 1),
                           xasprintf("layer %zu of %zu of %s", i + 1, count, reference), image, i};
        json_array_append_new(uploads, json_string(supply->key));
    }
    *config = image->config;
    return 0;
}

static TreeChoice choose(const void *context, const char *path) {
    const Supplies *supplies = context;
    _free_ char *inside = path_clean(str_skip(str_from(path), strlen(supplies->context)));
    return *inside ? ignore_choose(&supplies->ignored, inside) : TREE_KEEP;
}

static int send_files(const Supply *supply, bool is_for_digest, TreeStream out, Error *err) {
    TreeSources sources = supply->sources;
    sources.is_for_digest = is_for_digest;
    return supply->is_archive ? archive_file_read(sources.paths.items[0], out, err)
                              : tree_pack_sources(&sources, out, err);
}

static int add_to_digest(void *hasher, Str *piece, Error *err) {
    hasher_add(hasher, *piece);
    return 0;
}

/* Times and owners are no part of it, so a fresh checkout rebuilds nothing. */
static int make_key(const Supply *supply, char **ret, Error *err) {
    _hasher_ Hasher hasher = {};
    TRY(send_files(supply, true, (TreeStream){add_to_digest, &hasher}, err));
    *ret = xasprintf("%s-%s", supply->is_archive ? "archive" : "files", hasher_finish(&hasher).hex);
    return 0;
}

/* Takes what `sources` holds. */
static int add_supply(Supplies *supplies, TreeSources *sources, bool is_archive, json_t *uploads,
                      Error *err) {
    if (sources->paths.count == 0)
        return 0;
    Supply *supply = APPEND(supplies->items, supplies->count);
    *supply = (Supply){.description = xasprintf("%s%s", sources->paths.items[0],
                                                sources->paths.count > 1 ? " and more" : ""),
                       .sources = *sources,
                       .is_archive = is_archive};
    sources->paths = sources->names = (Strv){};
    TRY(make_key(supply, &supply->key, err));
    return json_array_append_new(uploads, json_string(supply->key));
}

int supplies_add_files(Supplies *supplies, const Strv *patterns, json_t *uploads, json_t *archives,
                       Error *err) {
    _cleanup_(tree_sources_free) TreeSources found = {.choose = choose, .context = supplies}, plain = found,
                                             archive = found;
    for (size_t i = 0; i < patterns->count; i++)
        TRY(sources_add(&found, supplies->context, patterns->items[i], err));
    for (size_t i = 0; i < found.paths.count; i++) {
        bool is_archive = archives && !streq(found.names.items[i], ".") &&
                          TRY(archive_file_check(found.paths.items[i], err));
        TreeSources *into = is_archive ? &archive : &plain;
        STRV_ADD(&into->paths, found.paths.items[i]);
        STRV_ADD(&into->names, found.names.items[i]);
        TRY(add_supply(supplies, &archive, true, archives, err));
    }
    return add_supply(supplies, &plain, false, uploads, err);
}

static const Supply *find(const Supplies *supplies, const char *key) {
    FOR_EACH_OF(supply, supplies->items, supplies->count)
        if (streq(supply->key, key))
            return supply;
    return NULL;
}

const char *supplies_describe(const Supplies *supplies, const char *key) {
    const Supply *supply = find(supplies, key);
    return supply ? supply->description : key;
}

int supplies_send(const Supplies *supplies, const char *key, TreeStream out, Error *err) {
    const Supply *supply = find(supplies, key);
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
