#include "template/dockerfile/inputs.h"

#include <archive.h>
#include <archive_entry.h>

#include "archive/copy_sources.h"
#include "archive/dockerignore.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/text.h"
#include "crypto/primitives.h"

DEFINE_CLEANUP(struct archive *, archive_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

/* It is a `layer` of an image, or `sources`, or a `stream` that was made in memory. */
struct BuildInput {
    char *key, *description;
    const Image *image;
    size_t layer;
    CopySources sources;
    Buf stream;
};

/* `ignore_file` is used if it exists, and otherwise the folder's .dockerignore. */
static int open_context(const char *folder, const char *ignore_file, char **root, Strv *ignored, Error *err) {
    struct stat status;
    if (!(*root = realpath(folder, NULL)) || stat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
        return fail(err, -ENOENT, "there is no folder %s; name the one that COPY should take its files from",
                    folder);
    _free_ char *common = xasprintf("%s/.dockerignore", folder);
    const char *path = ignore_file && path_exists(ignore_file) ? ignore_file : common;
    _buf_ Buf text = {};
    int r = text_read_file(path, MIB, &text, err);
    dockerignore_parse(buf_str(&text), ignored);
    return r < 0 && r != -ENOENT ? fail_context(err, r, "cannot read %s", path) : 0;
}

int build_inputs_set_context(BuildInputs *inputs, const char *folder, const char *dockerfile, Error *err) {
    _free_ char *own = xasprintf("%s.dockerignore", dockerfile);
    return open_context(folder, own, &inputs->context, &inputs->ignored, err);
}

void build_inputs_free(BuildInputs *inputs) {
    FOR_EACH_OF(input, inputs->items, inputs->count) {
        free(input->key);
        free(input->description);
        copy_sources_free(&input->sources);
        buf_free(&input->stream);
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

static int add_to_digest(void *hasher, Str *piece, Error *err) {
    hasher_add(hasher, *piece);
    return 0;
}

/* The key leaves out times and owners, so a fresh checkout rebuilds nothing. */
static int make_key(const CopySources *sources, char **ret, Error *err) {
    _hasher_ Hasher hasher = {};
    TRY(copy_sources_pack(sources, true, (TarStream){add_to_digest, &hasher}, err));
    *ret = xasprintf("files-%s", hasher_finish(&hasher).hex);
    return 0;
}

int build_inputs_add_files(BuildInputs *inputs, const char *folder, const FileSelection *selection,
                           json_t *uploads, Error *err) {
    _copy_sources_ CopySources sources = {.keeps_parents = selection->keeps_parents};
    _free_ char *key = NULL;
    if (folder)
        TRY(open_context(folder, NULL, &sources.root, &sources.ignored, err));
    else if (inputs->context)
        sources.root = xstrdup(inputs->context);
    else
        return fail(err, -ENOENT, "the build has no folder to copy from; name one");
    for (size_t i = 0; !folder && i < inputs->ignored.count; i++)
        STRV_ADD(&sources.ignored, inputs->ignored.items[i]);
    for (size_t i = 0; i < selection->excluded->count; i++)
        dockerignore_add(str_from(selection->excluded->items[i]), &sources.excluded);
    for (size_t i = 0; i < selection->patterns->count; i++)
        TRY(copy_sources_add(&sources, selection->patterns->items[i], err));

    const Strv *paths = &sources.found.paths;
    if (paths->count == 0)
        return 0;
    TRY(make_key(&sources, &key, err));
    json_array_append_new(uploads, json_string(key));
    *APPEND(inputs->items, inputs->count) =
        (BuildInput){TAKE(key), xasprintf("%s%s", paths->items[0], paths->count > 1 ? " and more" : ""),
                     .sources = sources};
    sources = (CopySources){};
    return 0;
}

static la_ssize_t append_to_stream(struct archive *archive, void *stream, const void *bytes, size_t count) {
    buf_append(stream, (Str){bytes, count});
    return (la_ssize_t)count;
}

int build_inputs_add_text(BuildInputs *inputs, const char *name, Str content, json_t *uploads, Error *err) {
    BuildInput *input = APPEND(inputs->items, inputs->count);
    _cleanup_(archive_freep) struct archive *archive = archive_write_new();
    _cleanup_(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    _free_ char *base_name = tar_base_name(name);
    input->key = xasprintf("text-%s", sha256_concat((Str){name, strlen(name) + 1}, content).hex);
    input->description = xasprintf("the here-document %s", name);
    if (streq(base_name, "."))
        return fail(err, -EINVAL, "\"%.50s\" cannot name a file; give the here-document another name", name);

    archive_entry_copy_pathname(entry, base_name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)content.len);
    archive_entry_set_mtime(entry, time(NULL), 0);
    archive_write_set_format_gnutar(archive);
    archive_write_set_bytes_per_block(archive, 0);
    if (archive_write_open(archive, &input->stream, NULL, append_to_stream, NULL) < 0 ||
        archive_write_header(archive, entry) < ARCHIVE_WARN ||
        archive_write_data(archive, content.ptr, content.len) < 0 || archive_write_close(archive) < 0)
        return fail(err, -EINVAL, "cannot pack the here-document: %s", archive_error_string(archive));
    return json_array_append_new(uploads, json_string(input->key));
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
    if (!input->sources.root)
        return out.transfer(out.context, &(Str){buf_str(&input->stream).ptr, buf_len(&input->stream)}, err);

    _free_ char *key_now = NULL;
    TRY(copy_sources_pack(&input->sources, false, out, err));
    TRY(make_key(&input->sources, &key_now, err));
    return streq(key_now, key)
               ? 0
               : fail(err, -EAGAIN, "%s changed during the build; build again", input->description);
}
