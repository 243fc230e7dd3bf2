/* `airlock create`, `ls`, `inspect`, `extend`, `events` and `rm`. */
#include "base/alloc.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/print.h"
#include "cli/copy.h"
#include "cli/setup.h"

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
    .summary = "Create a sandbox, and print its id once it is ready",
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
                (const Option[]){{"label", 'l', "K[=V]", "only sandboxes with this label; repeatable"}, {}}},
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
        log_line("the sandbox has no --ttl and never expires, so there is nothing to extend");
    return 0;
}

const CliCommand extend_command = {
    .name = "extend",
    .operands = "ID DURATION",
    .summary = "Extend a sandbox's --ttl, and print the new expiry time",
    .example = "airlock extend work 30m",
    .run = extend,
};

static int events(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(client_connect(&client, err));
    TRY(client_send(&client, "GET", "/v1/events", STR(""), err));
    return print_stream(args, &client, ARGV("time", "sandbox", "name", "state", "reason", "approval"), err);
}

const CliCommand events_command = {
    .name = "events",
    .operands = "",
    .summary = "Print sandboxes' state changes as they happen",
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
