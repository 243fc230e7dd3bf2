/* `airlock create`, `ls`, `inspect`, `extend`, `events` and `rm`. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/common/cancel.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/print.h"
#include "cli/copy.h"
#include "cli/setup.h"

#define MAX_REQUEST (2 * MIB)

/* For programs, which have the API's JSON at hand and need this one only to read a checkout. */
static int read_request(const Args *args, json_t **ret, Error *err) {
    const char *file = args_get(args, "request");
    _buf_ Buf text = {};
    FOR_EACH_OF(name, args->names.items, args->names.count)
        if (!streq(*name, "request") && !streq(*name, "workspace") && !streq(*name, "copy"))
            return fail(err, -EINVAL, "--%s cannot be combined with --request; put it in the request", *name);
    int r = streq(file, "-") ? text_read(STDIN_FILENO, MAX_REQUEST, &text, err)
                             : text_read_file(file, MAX_REQUEST, &text, err);
    if ((r = r ?: json_parse_object(buf_str(&text), ret, err)) < 0)
        return fail_context(err, r, "cannot read the request");
    if (json_flag(*ret, "leased"))
        return fail(err, -EINVAL, "a lease would end with this command; give a \"ttl\" instead");
    return copy_options_check(args, err);
}

typedef struct {
    const Args *args;
    json_t *request;
    char *id;
} NewSandbox;

static int create_and_fill(void *argument, Error *err) {
    NewSandbox *sandbox = argument;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _workspace_upload_ WorkspaceUpload *workspace = NULL;
    TRY(workspace_from_options(sandbox->args, sandbox->request, &workspace, err));
    TRY(client_connect(&client, err));
    TRY(sandbox_create(&client, json_incref(sandbox->request), &sandbox->id, err));
    return sandbox_fill(sandbox->args, &workspace, sandbox->id, err);
}

static int create(const Args *args, Error *err) {
    json_auto_t *request = NULL;
    TRY((args_get(args, "request") ? read_request : sandbox_request)(args, &request, err));
    TRY(setup_missing_template(request, err));

    NewSandbox sandbox = {args, request};
    int status = run_until_signal(create_and_fill, &sandbox, err);
    _free_ char *id = sandbox.id;
    if (id && status != 0)
        sandbox_discard(id);
    else if (id)
        puts(id);
    return status;
}

const CliCommand create_command = {
    .name = "create",
    .operands = "",
    .summary = "Create a sandbox, and print its id once it is ready",
    .example = "airlock create --name work --allow github.com",
    .options = {SANDBOX_OPTIONS, env_options,
                (const Option[]){{"request", 0, "FILE",
                                  "take the settings from the API's JSON in this file, or - for stdin"},
                                 {}}},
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
    return print_stream(args, &client, ARGV("time", "sandbox", "name", "state", "reason"), err);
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
