#include "cli/sandboxes.h"

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/copy.h"
#include "cli/stock.h"
#include "config/policy_file.h"

const Option policy_options[] = {
    {"allow", 0, "RULE", "a HOST[:PORT], *.DOMAIN, group:NAME or {host: ..., methods: ...}; repeatable"},
    {"secret", 0, "NAME", "a secret for the gateway to set on its requests; repeatable"},
    {"profile", 0, "NAME", "begin signed in to this profile's sites; repeatable"},
    {"policy", 0, "FILE", "rules and secrets in YAML or JSON, to which those add"},
    {},
};

const Option size_options[] = {
    {"cpus", 0, "N", "processors (default: 1, or the template's)"},
    {"memory", 0, "SIZE", "memory (default: 1G, or the template's)"},
    {"disk", 0, "SIZE", "writable disk (default: 10G, or the template's)"},
    {},
};

const Option sandbox_options[] = {
    {"template", 0, "NAME", "what it starts from (default: base)"},
    {"copy", 0, "HOST:GUEST", "copy this in first; repeatable"},
    {"disk-rate", 0, "SIZE", "the most that its disk moves in a second (default: no limit)"},
    {"ttl", 0, "T", "remove it after this long (default: never)"},
    {"idle", 0, "T", "suspend it once it has been idle this long, or `never` (default: 30m)"},
    {"idle-pause", 0, "T", "pause it once it has been idle this long (default: never)"},
    {"idle-remove", 0, "T", "remove it once it has been idle this long (default: never)"},
    {"checkpoint-every", 0, "T", "take a checkpoint this often while it runs (default: never)"},
    {"checkpoint-keep", 0, "N", "how many of those to keep (default: 5)"},
    {"label", 'l', "K=V", "a label to find it by; repeatable"},
    {"name", 0, "NAME", "a name that serves wherever its id does"},
    {},
};

const Option env_options[] = {{"env", 'e', "K=V", "a variable; repeatable"}, {}};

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

    TRY(option_to_pairs(args, "label", request, "labels", err));
    FOR_EACH(text, texts)
        TRY(option_to_text(args, text->option, request, text->key, err));
    TRY(option_to_pairs(args, "env", request, "env", err));
    TRY(option_to_number(args, "cpus", request, "cpus", err));
    TRY(option_to_number(args, "checkpoint-keep", request, "checkpoint_keep", err));
    *ret = TAKE(request);
    return 0;
}

int sandbox_create(ApiClient *client, json_t *request, char **id, Error *err) {
    json_auto_t *sandbox = NULL;
    TRY(client_call(client, "POST", "/v1/sandboxes", request, &sandbox, err));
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

static int create(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *request = NULL;
    _free_ char *id = NULL;
    TRY(sandbox_request(args, &request, err));
    TRY(setup_missing_template(request, err));
    TRY(client_connect(&client, err));
    TRY(sandbox_create(&client, TAKE(request), &id, err));

    int r = copy_options_in(args, id, err);
    _free_ char *path = api_path("/v1/sandboxes/{}", id);
    if (r < 0)
        client_call(&client, "DELETE", path, NULL, NULL, NULL);
    else
        puts(id);
    return r;
}

const CliCommand create_command = {
    .name = "create",
    .operands = "",
    .summary = "Make a sandbox, and print its id once it is ready",
    .example = "airlock create --name work --allow github.com",
    .options = {SANDBOX_OPTIONS, env_options},
    .run = create,
};

static int list(const Args *args, Error *err) {
    _strv_ Strv labels = args_all(args, "label");
    _buf_ Buf path = {}, table = {};
    json_auto_t *sandboxes = NULL;
    buf_append(&path, STR("/v1/sandboxes?"));
    for (size_t i = 0; i < labels.count; i++) {
        _free_ char *filter = api_path("label={}&", labels.items[i]);
        buf_append(&path, str_from(filter));
    }
    if (args_get(args, "json")) {
        TRY(api_list(buf_cstr(&path), "sandboxes", &sandboxes, err));
        print_json(sandboxes);
    } else {
        buf_append(&path, STR("table"));
        TRY(api_get_text(buf_cstr(&path), &table, err));
        print_table(buf_str(&table));
    }
    return 0;
}

const CliCommand ls_command = {
    .name = "ls",
    .operands = "",
    .summary = "List the sandboxes",
    .example = "airlock ls --label team=web --json",
    .options = {json_options,
                (const Option[]){{"label", 'l', "K[=V]", "only those with this label; repeatable"}, {}}},
    .run = list,
};

static int inspect(const Args *args, Error *err) {
    json_auto_t *sandbox = NULL;
    _free_ char *path = api_path("/v1/sandboxes/{}", args->operands.items[0]);
    TRY(api_call("GET", path, NULL, &sandbox, err));
    print_object(args, sandbox);
    return 0;
}

const CliCommand inspect_command = {
    .name = "inspect",
    .operands = "ID",
    .summary = "Show a sandbox's state, isolation, size, policy and usage",
    .example = "airlock inspect work",
    .options = {json_options},
    .run = inspect,
};

static int extend(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/extend", args->operands.items[0]);
    json_auto_t *sandbox = NULL;
    TRY(api_call("POST", path, json_pack("{so}", "by", json_sanitized(str_from(args->operands.items[1]))),
                 &sandbox, err));
    if (*json_text(sandbox, "expires"))
        puts(json_text(sandbox, "expires"));
    else
        log_line("the sandbox has no end of life, so there is nothing to extend");
    return 0;
}

const CliCommand extend_command = {
    .name = "extend",
    .operands = "ID T",
    .summary = "Add to a sandbox's time to live, and print when it now ends",
    .example = "airlock extend work 30m",
    .run = extend,
};

static int events(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(client_connect(&client, err));
    TRY(client_send(&client, "GET", "/v1/events", STR(""), err));
    return print_stream(args, &client, ARGV("time", "sandbox", "name", "state", "reason"), err);
}

const CliCommand events_command = {
    .name = "events",
    .operands = "",
    .summary = "Print each change of a sandbox's state as it happens",
    .example = "airlock events --json",
    .options = {json_options},
    .run = events,
};

static int remove_sandboxes(const Args *args, Error *err) {
    return api_delete_each("/v1/sandboxes/{}", &args->operands, err);
}

const CliCommand rm_command = {
    .name = "rm",
    .operands = "ID...",
    .summary = "Remove sandboxes; their audit logs are kept",
    .example = "airlock rm work",
    .run = remove_sandboxes,
};
