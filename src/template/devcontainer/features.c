#include "template/devcontainer/features.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "image/oci/image.h"
#include "template/devcontainer/jsonc.h"
#include "template/devcontainer/settings.h"

#define METADATA_FILE "devcontainer-feature.json"
#define ARTIFACT_TYPE "application/vnd.devcontainers"
#define OFFICIAL "ghcr.io/devcontainers/features/"

enum {
    MAX_FEATURES = 256, /* counting one each time that it is named */
    MAX_METADATA = 1 * MIB,
    MAX_DOWNLOADED = 512 * MIB, /* in all, uncompressed */
};

DEFINE_CLEANUP(struct archive *, archive_free)

typedef struct {
    json_t *description; /* as features_resolve() gives it */
    json_t *names;       /* the set of names by which "installsAfter" may mean it */
    char *sort_key;
    bool comes_after[MAX_FEATURES];
    size_t priority;
    bool is_placed;
} Feature;

typedef struct {
    const FeatureSources *sources;
    Feature *features;
    size_t count, n_named;
    size_t downloaded;
} Resolver;

static void resolver_free(Resolver *resolver) {
    FOR_EACH_OF(feature, resolver->features, resolver->count) {
        json_decref(feature->description);
        json_decref(feature->names);
        free(feature->sort_key);
    }
    free(resolver->features);
}

static bool is_local(const char *id) {
    return id[0] == '.' || id[0] == '/';
}

static bool is_url(const char *id) {
    return strncmp(id, "https://", 8) == 0;
}

/* The reference of a feature in a registry. It follows the renamings that the specification's CLI follows. */
static char *reference_of(const char *id) {
    static const char old_owner[] = "/devcontainers-contrib/";
    _free_ char *lower = xstrdup(id);
    for (char *c = lower; *c; c++)
        *c = to_lower(*c);
    const char *slash = strchr(lower, '/');
    if (!slash)
        return xasprintf(OFFICIAL "%s:1", streq(lower, "golang")   ? "go"
                                          : streq(lower, "common") ? "common-utils"
                                                                   : lower);
    if (strncmp(slash, old_owner, strlen(old_owner)) == 0)
        return xasprintf("%.*s/devcontainers-extra/%s", (int)(slash - lower), lower,
                         slash + strlen(old_owner));
    return TAKE(lower);
}

/* What all versions of a feature have in common. */
static char *name_of(const Resolver *resolver, const char *id) {
    if (is_local(id) || is_url(id))
        return is_url(id) ? xstrdup(id) : path_resolve(resolver->sources->folder, id);
    char *name = reference_of(id), *last = strrchr(name, '/');
    last[strcspn(last, ":@")] = '\0';
    return name;
}

static bool is_readable(int status) {
    return status == ARCHIVE_OK || status == ARCHIVE_WARN;
}

int feature_read_metadata(Str archive, json_t **ret, Error *err) {
    _cleanup_(archive_freep) struct archive *reader = archive_read_new();
    archive_read_support_format_tar(reader);
    struct archive_entry *entry;
    int r = archive_read_open_memory(reader, archive.ptr, archive.len);
    while (is_readable(r) && is_readable(r = archive_read_next_header(reader, &entry))) {
        _free_ char *name = path_clean(str_from(archive_entry_pathname(entry)));
        if (!streq(name, METADATA_FILE))
            continue;
        _free_ char *text = xcalloc(1, MAX_METADATA + 1);
        la_ssize_t length = archive_read_data(reader, text, MAX_METADATA + 1);
        r = length < 0 || length > MAX_METADATA ? fail(err, -EBADMSG, "it is cut short, or larger than 1 MiB")
                                                : jsonc_parse((Str){text, (size_t)length}, ret, err);
        return r < 0 ? fail_context(err, r, METADATA_FILE) : 0;
    }
    return fail(err, -EBADMSG, "it is not a tar archive with a " METADATA_FILE "; check its name");
}

typedef struct {
    Resolver *resolver;
    Buf archive;
} Fetch;

static void fetch_free(Fetch *fetch) {
    buf_free(&fetch->archive);
}

static int keep_piece(void *context, Str *piece, Error *err) {
    Fetch *fetch = context;
    if ((fetch->resolver->downloaded += piece->len) > MAX_DOWNLOADED)
        return fail(err, -EFBIG,
                    "the features hold more than 512 MiB in all; have them download what is large");
    buf_append(&fetch->archive, *piece);
    return 0;
}

static int read_artifact(const char *id, const char *digest, const RegistryAccess *access, TarStream out,
                         Error *err) {
    _free_ char *text = reference_of(id);
    if (!image_reference_has_host(text))
        return fail(err, -EINVAL,
                    "features in GitHub's releases are deprecated, and not supported; name it in a registry, "
                    "like " OFFICIAL "node:1");
    return artifact_read(text, digest, ARTIFACT_TYPE, access, out, err);
}

static int fetch_remote(Resolver *resolver, const char *id, const DevUpload **upload, json_t **metadata,
                        Error *err) {
    const FeatureSources *sources = resolver->sources;
    const char *digest = json_text(json_object_get(sources->lock, id), "integrity");
    _cleanup_(fetch_free) Fetch fetch = {resolver};
    _free_ char *description = xasprintf("the feature %s", id);
    TRY((is_url(id) ? archive_url_read : read_artifact)(id, digest, sources->access,
                                                        (TarStream){keep_piece, &fetch}, err));
    TRY(feature_read_metadata(buf_str(&fetch.archive), metadata, err));
    *upload = dev_uploads_add_archive(sources->uploads, description, &fetch.archive);
    return 0;
}

static int fetch_local(Resolver *resolver, const char *id, const DevUpload **upload, json_t **metadata,
                       Error *err) {
    DevUploads *uploads = resolver->sources->uploads;
    _free_ char *folder = name_of(resolver, id), *file = path_resolve(folder, METADATA_FILE), *located = NULL;
    _buf_ Buf text = {};
    TRY(project_locate(uploads->checkout, folder, &located, err));
    TRY(project_read(uploads->checkout, file, &text, err));
    int r = jsonc_parse(buf_str(&text), metadata, err);
    return r < 0 ? fail_context(err, r, METADATA_FILE)
                 : dev_uploads_add_path(uploads, located, false, upload, err);
}

/* A string in place of the options is the version. */
static json_t *options_with_defaults(const json_t *metadata, const json_t *given) {
    json_t *options = json_object(), *declared = json_object_get(metadata, "options"), *value;
    const char *name;
    json_object_foreach(declared, name, value)
        json_object_set_new(options, name, json_as_string(json_object_get(value, "default")));
    json_object_foreach((json_t *)given, name, value)
        json_object_set_new(options, name, json_as_string(value));
    if (json_is_string(given) && json_object_get(declared, "version"))
        json_object_set_new(options, "version", json_as_string(given));
    return options;
}

/* One in a registry also goes by the names that it had before, and by its present one. */
static json_t *names_of(const char *id, const char *name, const json_t *metadata) {
    json_t *names = json_pack("{sb}", name, true);
    json_auto_t *others = json_as_list(json_object_get(metadata, "legacyIds"));
    json_array_append(others, json_object_get(metadata, "id"));
    json_array_append(others, json_object_get(metadata, "currentId"));
    for (size_t i = 0; !is_local(id) && !is_url(id) && i < json_array_size(others); i++) {
        _free_ char *other = xasprintf("%.*s/%.*s", (int)(strrchr(name, '/') - name), name,
                                       STR_ARG(json_str(json_array_get(others, i))));
        json_object_set_new(names, other, json_true());
    }
    return names;
}

/* Returns its index. Features with the same content and options are one. */
static int add_feature(Resolver *resolver, const char *id, const json_t *given, Error *err) {
    const DevUpload *upload;
    json_auto_t *metadata = NULL;
    if (++resolver->n_named > MAX_FEATURES)
        return fail(err, -E2BIG, "there are more than %d features and dependencies; use fewer", MAX_FEATURES);
    int r = (is_local(id) ? fetch_local : fetch_remote)(resolver, id, &upload, &metadata, err)
                ?: settings_check(resolver->sources->uploads->checkout, metadata, err);
    if (r < 0)
        return fail_context(err, r, "cannot use the feature %.200s", id);

    json_auto_t *options = options_with_defaults(metadata, given);
    for (size_t i = 0; i < resolver->count; i++) {
        const json_t *other = resolver->features[i].description;
        if (streq(json_text(other, "upload"), upload->key) &&
            json_equal(json_object_get(other, "options"), options))
            return (int)i;
    }
    _free_ char *name = name_of(resolver, id),
                *options_text = json_dumps(options, JSON_COMPACT | JSON_SORT_KEYS);
    Feature *feature = APPEND(resolver->features, resolver->count);
    feature->description = json_pack("{ss, ss, sO, sO}", "id", id, "upload", upload->key, "metadata",
                                     metadata, "options", options);
    feature->names = names_of(id, name, metadata);
    feature->sort_key = xasprintf("%s\t%s\t%s", name, id, options_text);
    return (int)resolver->count - 1;
}

/* Three features of the earliest kind have become options of others. */
static json_t *with_retired_as_options(const Resolver *resolver, json_t *given) {
    static const struct {
        const char *id, *successor, *option;
    } retired[] = {{"gradle", "java", "installGradle"},
                   {"maven", "java", "installMaven"},
                   {"jupyterlab", "python", "installJupyterlab"}};
    json_t *features = json_deep_copy(given), *value;
    FOR_EACH(old, retired) {
        if (json_object_del(features, old->id) < 0)
            continue;
        _free_ char *wanted = name_of(resolver, old->successor);
        const char *id, *successor = old->successor;
        json_object_foreach(given, id, value) {
            _free_ char *name = name_of(resolver, id);
            successor = streq(name, wanted) ? id : successor;
        }
        value = json_object_get(features, successor);
        value = json_is_object(value) ? json_incref(value)
                                      : json_pack("{ss*}", "version", json_string_value(value));
        json_object_set_new(value, old->option, json_true());
        json_object_set_new(features, successor, value);
    }
    return features;
}

static json_t *metadata_value(const Feature *feature, const char *key) {
    return json_object_get(json_object_get(feature->description, "metadata"), key);
}

static int add_all(Resolver *resolver, const json_t *config, Error *err) {
    json_auto_t *wanted = with_retired_as_options(resolver, json_object_get(config, "features"));
    const char *id;
    const json_t *options;
    json_object_foreach(wanted, id, options)
        TRY(json_is_false(options) ? 0 : add_feature(resolver, id, options, err));
    for (size_t i = 0; i < resolver->count; i++) {
        json_t *needed = metadata_value(&resolver->features[i], "dependsOn");
        json_object_foreach(needed, id, options) {
            int index = TRY(add_feature(resolver, id, options, err));
            resolver->features[i].comes_after[index] = true;
        }
    }
    return 0;
}

/* Sets `ranks[i]` to how early the feature i is in `ids`, counted from the end. It stays 0 if it is not
 * there. */
static int rank_by(const Resolver *resolver, const json_t *ids, size_t ranks[MAX_FEATURES], Error *err) {
    size_t count = json_array_size(ids);
    if (count > MAX_FEATURES)
        return fail(err, -E2BIG, "an order of installation names more than %d features; name fewer",
                    MAX_FEATURES);
    for (size_t position = 0; position < count; position++) {
        _free_ char *name = name_of(resolver, json_string_value(json_array_get(ids, position)));
        for (size_t i = 0; i < resolver->count; i++)
            if (json_object_get(resolver->features[i].names, name))
                ranks[i] = MAX(ranks[i], count - position);
    }
    return 0;
}

static int apply_preferences(Resolver *resolver, const json_t *config, Error *err) {
    size_t priorities[MAX_FEATURES] = {};
    TRY(rank_by(resolver, json_object_get(config, "overrideFeatureInstallOrder"), priorities, err));
    for (size_t i = 0; i < resolver->count; i++) {
        Feature *feature = &resolver->features[i];
        size_t ranks[MAX_FEATURES] = {};
        TRY(rank_by(resolver, metadata_value(feature, "installsAfter"), ranks, err));
        feature->priority = priorities[i];
        for (size_t other = 0; other < resolver->count; other++)
            feature->comes_after[other] |= ranks[other] > 0 && other != i;
    }
    return 0;
}

static bool is_ready(const Resolver *resolver, const Feature *feature) {
    for (size_t i = 0; i < resolver->count; i++)
        if (feature->comes_after[i] && !resolver->features[i].is_placed)
            return false;
    return !feature->is_placed;
}

static int compare_features(const void *a, const void *b) {
    return strcmp((*(Feature *const *)a)->sort_key, (*(Feature *const *)b)->sort_key);
}

/* A round takes the features that wait for no other, and of those the ones with the highest priority, sorted
 * by name. Returns how many that is. */
static size_t place_round(Resolver *resolver, json_t *order) {
    Feature *round[MAX_FEATURES];
    size_t count = 0;
    FOR_EACH_OF(feature, resolver->features, resolver->count) {
        if (!is_ready(resolver, feature) || (count > 0 && feature->priority < round[0]->priority))
            continue;
        if (count > 0 && feature->priority > round[0]->priority)
            count = 0;
        round[count++] = feature;
    }
    qsort(round, count, sizeof(Feature *), compare_features);
    for (size_t i = 0; i < count; i++) {
        round[i]->is_placed = true;
        json_array_append(order, round[i]->description);
    }
    return count;
}

int features_resolve(const FeatureSources *sources, const json_t *config, json_t **ret, Error *err) {
    _cleanup_(resolver_free) Resolver resolver = {sources};
    json_auto_t *order = json_array();
    _buf_ Buf waiting = {};
    TRY(add_all(&resolver, config, err));
    TRY(apply_preferences(&resolver, config, err));
    while (place_round(&resolver, order) > 0) {
    }
    FOR_EACH_OF(feature, resolver.features, resolver.count)
        if (!feature->is_placed)
            buf_printf(&waiting, " %s", json_text(feature->description, "id"));
    if (buf_len(&waiting) > 0)
        return fail(
            err, -ELOOP,
            "these features wait for each other:%.400s; remove a \"dependsOn\" or an \"installsAfter\"",
            buf_cstr(&waiting));
    *ret = TAKE(order);
    return 0;
}
