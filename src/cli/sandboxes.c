#include "cli/sandboxes.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/tool.h"
#include "cli/commands.h"
#include "cli/print.h"

const Option sandbox_options[] = {
    {"template", 0, "NAME", "what it starts from (default: base)"},
    {"allow", 0, "RULE", "a HOST, HOST:PORT or *.DOMAIN that it may reach; repeatable"},
    {"secret", 0, "NAME", "a secret for the gateway to set on its requests; repeatable"},
    {"cpus", 0, "N", "processors (default: 1)"},
    {"memory", 0, "SIZE", "memory (default: 1G)"},
    {"disk", 0, "SIZE", "writable disk (default: 10G)"},
    {"name", 0, "NAME", "a name that serves wherever its id does"},
    {},
};

const Option env_options[] = {{"env", 'e', "K=V", "a variable; repeatable"}, {}};

static int not_text(const char *what, Error *err) {
    return fail(err, -EINVAL, "%s is not UTF-8 text; pass other bytes on stdin or in a file", what);
}

int text_list(const Strv *items, const char *what, json_t **ret, Error *err) {
    for (size_t i = 0; i < items->count; i++)
        if (!str_is_utf8(str_from(items->items[i])))
            return not_text(what, err);
    *ret = json_from_strv(items);
    return 0;
}

int option_to_text(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    const char *value = args_get(args, option);
    return value && json_object_set_new(object, key, json_string(value)) < 0
               ? not_text("an option's value", err)
               : 0;
}

static int option_to_list(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    _strv_ Strv values = args_all(args, option);
    json_t *list;
    TRY(text_list(&values, "an option's value", &list, err));
    return json_object_set_new(object, key, list);
}

int option_to_pairs(const Args *args, const char *option, json_t *object, const char *key, Error *err) {
    _strv_ Strv pairs = args_all(args, option);
    json_auto_t *map = json_object();
    for (size_t i = 0; i < pairs.count; i++) {
        Str name, value;
        if (!str_cut(str_from(pairs.items[i]), '=', &name, &value))
            return fail(err, -EINVAL, "--%s %.*s has no value; write K=V", option, STR_ARG(name));
        if (json_object_setn_new(map, name.ptr, name.len, json_string(value.ptr)) < 0)
            return not_text("an option's value", err);
    }
    return pairs.count ? json_object_set(object, key, map) : 0;
}

int sandbox_request(const Args *args, json_t **ret, Error *err) {
    static const char *const plain[] = {"template", "name", "memory", "disk"};
    json_auto_t *request = json_pack("{s{}}", "policy");
    FOR_EACH(name, plain)
        TRY(option_to_text(args, *name, request, *name, err));
    TRY(option_to_pairs(args, "env", request, "env", err));
    TRY(option_to_list(args, "allow", json_object_get(request, "policy"), "allow", err));
    TRY(option_to_list(args, "secret", json_object_get(request, "policy"), "secrets", err));

    uint64_t cpus;
    const char *text = args_get(args, "cpus");
    if (text && str_to_u64(str_from(text), INT32_MAX, &cpus) < 0)
        return fail(err, -EINVAL, "\"%.50s\" is not a number of CPUs; give a whole number", text);
    if (text)
        json_object_set_new(request, "cpus", json_integer((json_int_t)cpus));
    *ret = TAKE(request);
    return 0;
}

int sandbox_create(ApiClient *client, json_t *request, char **id, Error *err) {
    json_auto_t *sandbox = NULL;
    TRY(client_call(client, "POST", "/v1/sandboxes", request, &sandbox, err));
    size_t i;
    const json_t *warning;
    json_array_foreach(json_object_get(sandbox, "warnings"), i, warning)
        log_line("warning: %s", json_string_value(warning));
    *id = xstrdup(json_text(sandbox, "id"));
    return 0;
}

static int create(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *request = NULL;
    _free_ char *id = NULL;
    TRY(sandbox_request(args, &request, err));
    TRY(client_connect(&client, err));
    TRY(sandbox_create(&client, TAKE(request), &id, err));
    puts(id);
    return 0;
}

const CliCommand create_command = {
    .name = "create",
    .operands = "",
    .summary = "Make a sandbox, and print its id once it is ready",
    .example = "airlock create --name work --allow github.com",
    .options = {sandbox_options, env_options},
    .run = create,
};

static int list(const Args *args, Error *err) {
    json_auto_t *reply = NULL;
    TRY(api_call("GET", "/v1/sandboxes", NULL, &reply, err));
    print_list(args, json_object_get(reply, "sandboxes"),
               ARGV("id", "name", "state", "template", "vmm", "created"));
    return 0;
}

const CliCommand ls_command = {
    .name = "ls",
    .operands = "",
    .summary = "List the sandboxes",
    .example = "airlock ls --json",
    .options = {json_options},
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
    .summary = "Show a sandbox's state, isolation, size and policy",
    .example = "airlock inspect work",
    .options = {json_options},
    .run = inspect,
};

static int remove_sandboxes(const Args *args, Error *err) {
    return remove_each("/v1/sandboxes/{}", &args->operands, err);
}

const CliCommand rm_command = {
    .name = "rm",
    .operands = "ID...",
    .summary = "Remove sandboxes; their audit logs are kept",
    .example = "airlock rm work",
    .run = remove_sandboxes,
};

int remove_each(const char *pattern, const Strv *names, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    int status = 0;
    TRY(client_connect(&client, err));
    for (size_t i = 0; i < names->count; i++) {
        _free_ char *path = api_path(pattern, names->items[i]);
        if (client_call(&client, "DELETE", path, NULL, NULL, err) < 0) {
            log_line("%s", err->message);
            status = 1;
        }
    }
    return status;
}
