/* A dev container's files. The input is its devcontainer.json, a Compose file, an env file and a feature's
 * metadata, separated by NULs. Its Dockerfile is fixed, and nothing can be fetched. */
#include "fuzz.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "template/devcontainer/devcontainer.h"
#include "template/devcontainer/features.h"

static int find_template(const char *name, json_t **ret, Error *err) {
    *ret = json_pack("{ss, s{}}", "user", "user", "env");
    return 0;
}

static int refuse(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    return fail(err, -ENETUNREACH, "there is no network");
}

static char folder[] = "/tmp/airlock-fuzz-XXXXXX";

static void remove_folder(void) {
    remove_tree(AT_FDCWD, folder);
}

static void put(const char *name, Str content) {
    _free_ char *path = xasprintf("%s/%s", folder, name);
    unlink(path);
    int r = write_file(AT_FDCWD, path, content, 0644);
    assert(r == 0);
}

static void fuzz(Str input) {
    static const char *const names[] = {".devcontainer.json", "compose.yml", ".env",
                                        "devcontainer-feature.json"};
    static bool has_folder;
    if (!has_folder) {
        has_folder = mkdtemp(folder) && atexit(remove_folder) == 0;
        put("Dockerfile", STR("FROM base\n"));
    }
    json_auto_t *metadata = NULL, *definition = json_object(), *warnings = json_array();
    Error err;
    feature_read_metadata(input, &metadata, &err);
    FOR_EACH(name, names) {
        Str content;
        str_cut(input, '\0', &content, &input);
        put(*name, content);
    }

    _cleanup_(build_inputs_free) BuildInputs inputs = {};
    _cleanup_(devcontainer_free) DevContainer container = {};
    const CompileOptions options = {&inputs, &(RegistryAccess){.connect = refuse},
                                    .find_template = find_template, .warnings = warnings};
    devcontainer_compile(&container, &(DevContainerOptions){folder}, &options, definition, &err);
    for (size_t i = 0; i < container.uploads.count; i++)
        assert(path_below(container.uploads.items[i]->path, container.checkout.root));
}
