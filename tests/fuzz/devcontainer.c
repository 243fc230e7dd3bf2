/* A dev container's files. Each input is tried as a feature's archive, an env file, a Compose file and a
 * devcontainer.json. The checkout is a folder that does not exist, so nothing is read. */
#include "fuzz.h"

#include "template/devcontainer/compose.h"
#include "template/devcontainer/features.h"
#include "template/devcontainer/jsonc.h"
#include "template/devcontainer/scripts.h"
#include "template/devcontainer/settings.h"

static int use_settings(Project *checkout, Str text, const json_t *env, Error *err) {
    json_auto_t *written = NULL, *settings = NULL, *from_arguments = NULL, *mounts = json_object();
    const Substitution with = {checkout, env, env, checkout->path, "/code"};
    const DevUsers users = {"0:0", "user"};
    _buf_ Buf script = {};
    TRY(jsonc_parse(text, &written, err));
    TRY(settings_check(checkout, written, err));
    TRY(substitute(&with, written, &settings, err));

    json_auto_t *sources = json_as_list(settings), *given = json_as_list(json_object_get(settings, "mounts"));
    lifecycle_script_write(&(Lifecycle){sources, json_object_get(settings, "remoteEnv"), "", "/code", users},
                           &script);
    feature_script_write(json_object_get(settings, "options"), users, &script);
    TRY(settings_from_run_args(&with, json_object_get(settings, "runArgs"), &from_arguments, err));
    json_array_extend(given, json_object_get(from_arguments, "mounts"));
    for (size_t i = 0; i < json_array_size(given); i++)
        TRY(mounts_add(mounts, checkout->path, json_array_get(given, i), err));
    return 0;
}

static void fuzz(Str input) {
    json_auto_t *metadata = NULL, *document = NULL, *env = json_object(), *warnings = json_array();
    Project checkout = {(char[]){"/nonexistent"}, (char[]){"/workspaces/app"}, .warnings = warnings};
    Error err;
    if (input.len >= 512)
        feature_read_metadata(input, &metadata, &err);
    env_file_parse(&(Interpolation){&checkout}, input, false, env, &err);
    compose_parse(input, &document, &err);
    use_settings(&checkout, input, env, &err);
}
