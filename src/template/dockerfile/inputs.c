#include "template/dockerfile/inputs.h"

#include "archive/copy_sources.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/text.h"
#include "crypto/primitives.h"
#include "template/dockerfile/dockerignore.h"

struct BuildInput {
    char *key, *description;
    const Image *image; /* an input is either a `layer` of this, or `sources` */
    size_t layer;
    TarSources sources;
    bool is_archive; /* its one source is unpacked */
};

int build_inputs_set_context(BuildInputs *inputs, const char *folder, const char *dockerfile, Error *err) {
    struct stat status;
    if (!(inputs->context = realpath(folder, NULL)) || stat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
        return fail(err, -ENOENT, "there is no folder %s; name the one that COPY should take its files from",
                    folder);
    _free_ char *own = xasprintf("%s.dockerignore", dockerfile),
                *common = xasprintf("%s/.dockerignore", folder);
    const char *path = path_exists(own) ? own : common;
    _buf_ Buf text = {};
    int r = text_read_file(path, MIB, &text, err);
    dockerignore_parse(buf_str(&text), &inputs->ignored);
    return r < 0 && r != -ENOENT ? fail_context(err, r, "cannot read %s", path) : 0;
}

void build_inputs_free(BuildInputs *inputs) {
    FOR_EACH_OF(input, inputs->items, inputs->count) {
        free(input->key);
        free(input->description);
        tar_sources_free(&input->sources);
    }
    FOR_EACH_OF(image, inputs->images, inputs->n_images) {
        image_close(*image);
        free(*image);
    }
    free(inputs->items);
    free(inputs->images);
    free(inputs->context);
    strv_free(&inputs->ignored);
}

int build_inputs_add_image(BuildInputs *inputs, const char *reference, const RegistryAccess *access,
                           json_t *uploads, const json_t **config, Error *err) {
    Image *image = *APPEND(inputs->images, inputs->n_images) = NEW(Image);
    TRY(image_open(reference, access, image, err));
    for (size_t i = 0, count = json_array_size(image->layers); i < count; i++) {
        BuildInput *input = APPEND(inputs->items, inputs->count);
        *input =
            (BuildInput){xasprintf(LAYER_KEY_PREFIX "%s",
                                   strchr(json_text(json_array_get(image->layers, i), "diff_id"), ':') + 1),
                         xasprintf("layer %zu of %zu of %s", i + 1, count, reference), image, i};
        json_array_append_new(uploads, json_string(input->key));
    }
    *config = image->config;
    return 0;
}

static TarChoice choose(const void *context, const char *path) {
    const BuildInputs *inputs = context;
    _free_ char *inside = path_clean(str_skip(str_from(path), strlen(inputs->context)));
    return *inside ? dockerignore_choose(&inputs->ignored, inside) : TAR_KEEP;
}

static int send_files(const BuildInput *input, bool is_for_digest, TarStream out, Error *err) {
    TarSources sources = input->sources;
    sources.is_for_digest = is_for_digest;
    return input->is_archive ? archive_file_read(sources.paths.items[0], out, err)
                             : tar_pack_sources(&sources, out, err);
}

static int add_to_digest(void *hasher, Str *piece, Error *err) {
    hasher_add(hasher, *piece);
    return 0;
}

/* The key leaves out times and owners, so a fresh checkout rebuilds nothing. */
static int make_key(const BuildInput *input, char **ret, Error *err) {
    _hasher_ Hasher hasher = {};
    TRY(send_files(input, true, (TarStream){add_to_digest, &hasher}, err));
    *ret = xasprintf("%s-%s", input->is_archive ? "archive" : "files", hasher_finish(&hasher).hex);
    return 0;
}

/* Takes the paths and names out of `sources`. Does nothing if there are none. */
static int add_input(BuildInputs *inputs, TarSources *sources, bool is_archive, json_t *uploads, Error *err) {
    if (sources->paths.count == 0)
        return 0;
    BuildInput *input = APPEND(inputs->items, inputs->count);
    *input = (BuildInput){.description = xasprintf("%s%s", sources->paths.items[0],
                                                   sources->paths.count > 1 ? " and more" : ""),
                          .sources = *sources,
                          .is_archive = is_archive};
    sources->paths = sources->names = (Strv){};
    TRY(make_key(input, &input->key, err));
    return json_array_append_new(uploads, json_string(input->key));
}

int build_inputs_add_files(BuildInputs *inputs, const Strv *patterns, json_t *uploads, json_t *archives,
                           Error *err) {
    _cleanup_(tar_sources_free) TarSources found = {.choose = choose, .context = inputs}, plain = found,
                                           archive = found;
    for (size_t i = 0; i < patterns->count; i++)
        TRY(copy_sources_add(&found, inputs->context, patterns->items[i], err));
    for (size_t i = 0; i < found.paths.count; i++) {
        bool is_archive = archives && !streq(found.names.items[i], ".") &&
                          TRY(archive_file_check(found.paths.items[i], err));
        TarSources *into = is_archive ? &archive : &plain;
        STRV_ADD(&into->paths, found.paths.items[i]);
        STRV_ADD(&into->names, found.names.items[i]);
        TRY(add_input(inputs, &archive, true, archives, err));
    }
    return add_input(inputs, &plain, false, uploads, err);
}

static const BuildInput *find(const BuildInputs *inputs, const char *key) {
    FOR_EACH_OF(input, inputs->items, inputs->count)
        if (streq(input->key, key))
            return input;
    return NULL;
}

const char *build_inputs_describe(const BuildInputs *inputs, const char *key) {
    const BuildInput *input = find(inputs, key);
    return input ? input->description : key;
}

int build_inputs_send(const BuildInputs *inputs, const char *key, TarStream out, Error *err) {
    const BuildInput *input = find(inputs, key);
    if (!input)
        return fail(err, -EPROTO, "the server asks for an upload that this build does not have");
    if (input->image)
        return image_read_layer(input->image, input->layer, out, err);

    _free_ char *key_now = NULL;
    TRY(send_files(input, false, out, err));
    TRY(make_key(input, &key_now, err));
    return streq(key_now, key)
               ? 0
               : fail(err, -EAGAIN, "%s changed during the build; build again", input->description);
}
