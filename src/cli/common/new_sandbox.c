#include "cli/common/new_sandbox.h"

#include "base/alloc.h"
#include "base/log.h"
#include "cli/common/print.h"
#include "cli/common/progress.h"
#include "cli/copy.h"
#include "config/policy_file.h"

const Option policy_options[] = {
    {"allow", 0, "RULE", "allow HOST[:PORT], *.DOMAIN, group:NAME or {host: ..., methods: ...}; repeatable"},
    {"secret", 0, "NAME", "have the gateway add this secret to the sandbox's requests; repeatable"},
    {"profile", 0, "NAME", "start logged in to this profile's sites; repeatable"},
    {"policy", 0, "FILE", "a policy file in YAML or JSON; --allow and --secret add to it"},
    {},
};

const Option size_options[] = {
    {"cpus", 0, "N", "number of CPUs (default: 1, or the template's)"},
    {"memory", 0, "SIZE", "memory size (default: 1G, or the template's)"},
    {"disk", 0, "SIZE", "writable disk size (default: 10G, or the template's)"},
    {},
};

const Option sandbox_options[] = {
    {"template", 0, "NAME", "the template to start from (default: base)"},
    {"workspace", 0, "DIR",
     "give it this checkout, without ignored files or credentials; commands start there"},
    {"copy", 0, "HOST:GUEST", "copy a file or folder into the new sandbox; repeatable"},
    {"volume", 0, "NAME:PATH[:ro]",
     "mount a volume at this path, or with :ro a read-only view of it; repeatable"},
    {"disk-rate", 0, "SIZE", "limit disk I/O to this much per second (default: no limit)"},
    {"ttl", 0, "DURATION", "remove the sandbox after this long (default: never)"},
    {"idle", 0, "DURATION", "suspend the sandbox when idle for this long, or `never` (default: 30m)"},
    {"idle-pause", 0, "DURATION", "pause the sandbox when idle for this long (default: never)"},
    {"idle-remove", 0, "DURATION", "remove the sandbox when idle for this long (default: never)"},
    {"checkpoint-every", 0, "DURATION", "take a checkpoint at this interval while running (default: never)"},
    {"checkpoint-keep", 0, "N", "how many automatic checkpoints to keep (default: 5)"},
    {"label", 'l', "K=V", "set a label; repeatable"},
    {"name", 0, "NAME", "name the sandbox; the name works wherever an id does"},
    {},
};

const Option env_options[] = {{"env", 'e', "K=V", "set an environment variable; repeatable"}, {}};

static int add_rules(const Args *args, json_t *rules, Error *err) {
    _strv_ Strv texts = args_all(args, "allow");
    for (size_t i = 0; i < texts.count; i++) {
        json_t *rule;
        TRY(policy_file_parse_rule(texts.items[i], &rule, err));
        json_array_append_new(rules, rule);
    }
    return 0;
}

int policy_from_options(const Args *args, json_t **ret, Error *err) {
    const char *file = args_get(args, "policy");
    json_auto_t *policy = NULL;
    TRY(file ? policy_file_read(file, NULL, &policy, err) : policy_file_parse(STR(""), NULL, &policy, err));
    TRY(add_rules(args, json_object_get(policy, "allow"), err));
    TRY(option_to_list(args, "secret", policy, "secrets", err));
    TRY(option_to_list(args, "profile", policy, "secrets", err));
    *ret = TAKE(policy);
    return 0;
}

static int add_volumes(const Args *args, json_t *request, Error *err) {
    _strv_ Strv texts = args_all(args, "volume");
    json_auto_t *volumes = json_array();
    FOR_EACH_OF(text, texts.items, texts.count) {
        Str name, path;
        bool has_path = str_cut(str_from(*text), ':', &name, &path);
        bool read_only = has_path && str_strip_suffix(&path, STR(":ro"));
        if (has_path && !read_only)
            str_strip_suffix(&path, STR(":rw"));
        if (name.len > 0 && strchr("/.~", name.ptr[0]))
            return fail(err, -EINVAL,
                        "--volume takes a volume's name, not a folder of the host; use --copy for that");
        if (!has_path || str_has(path, ':') || !str_is_utf8(str_from(*text)))
            return fail(err, -EINVAL,
                        "\"%.200s\" is not NAME:PATH or NAME:PATH:ro; write it like --volume cache:/cache",
                        *text);
        json_array_append_new(volumes, json_pack("{ss%, ss%, sb}", "name", name.ptr, name.len, "path",
                                                 path.ptr, path.len, "read_only", read_only));
    }
    return texts.count > 0 ? json_object_set(request, "volumes", volumes) : 0;
}

int sandbox_request(const Args *args, json_t **ret, Error *err) {
    static const struct {
        const char *option, *key;
    } texts[] = {{"template", "template"},
                 {"name", "name"},
                 {"memory", "memory"},
                 {"disk", "disk"},
                 {"disk-rate", "disk_rate"},
                 {"ttl", "ttl"},
                 {"idle", "idle"},
                 {"idle-pause", "idle_pause"},
                 {"idle-remove", "idle_remove"},
                 {"checkpoint-every", "checkpoint_every"}};
    json_t *policy;
    TRY(copy_options_check(args, err));
    TRY(policy_from_options(args, &policy, err));
    json_auto_t *request = json_pack("{so}", "policy", policy);

    TRY(add_volumes(args, request, err));
    TRY(option_to_pairs(args, "label", request, "labels", err));
    FOR_EACH(text, texts)
        TRY(option_to_text(args, text->option, request, text->key, err));
    TRY(option_to_pairs(args, "env", request, "env", err));
    TRY(option_to_number(args, "cpus", request, "cpus", err));
    TRY(option_to_number(args, "checkpoint-keep", request, "checkpoint_keep", err));
    *ret = TAKE(request);
    return 0;
}

int workspace_from_options(const Args *args, json_t *request, WorkspaceUpload **ret, Error *err) {
    const char *folder = args_get(args, "workspace");
    return folder ? workspace_prepare(folder, args_get(args, "user"), request, ret, err) : 0;
}

int sandbox_fill(const Args *args, WorkspaceUpload **workspace, const char *id, Error *err) {
    int r = workspace_send(*workspace, id, err);
    workspace_upload_free(TAKE(*workspace));
    return r ?: copy_options_in(args, id, err);
}

int sandbox_create(ApiClient *client, json_t *request, char **id, Error *err) {
    json_auto_t *sandbox = NULL;
    TRY(create_with_progress(client, request, &sandbox, err));
    print_warnings(sandbox);
    *id = xstrdup(json_text(sandbox, "id"));
    return 0;
}

void sandbox_hold_lease(ApiClient *lease, const char *id) {
    _free_ char *path = api_path("/v1/sandboxes/{}/lease", id);
    Error err;
    while (conn_wait_hangup(&lease->conn) == 0 && client_reconnect(lease, &err) == 0)
        client_call(lease, "POST", path, NULL, NULL, &err);
}

void sandbox_discard(const char *id) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}", id);
    Error err;
    if (client_connect_existing(&client, &err) == 0 &&
        client_call(&client, "DELETE", path, NULL, NULL, &err) == ERR_REFUSED)
        log_line("warning: %s", err.message);
}
