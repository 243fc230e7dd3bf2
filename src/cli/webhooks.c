/* `airlock webhook ...` */
#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/print.h"

static int add(const Args *args, Error *err) {
    json_auto_t *request = json_pack("{so, so}", "name", json_sanitized(str_from(args->operands.items[0])),
                                     "url", json_sanitized(str_from(args->operands.items[1]))),
                *events = json_array(), *webhook = NULL;
    TRY(option_to_text(args, "format", request, "format", err));
    for (size_t i = 0; i < args->names.count; i++)
        for (Str rest = str_from(args->values.items[i]), name;
             streq(args->names.items[i], "events") && str_next(&rest, ',', &name);)
            json_array_append_new(events, json_sanitized(str_trim(name)));
    if (args_get(args, "events"))
        json_object_set(request, "events", events);
    TRY(api_call("POST", "/v1/webhooks", TAKE(request), &webhook, err));
    if (args_get(args, "json"))
        print_json(webhook);
    else
        puts(json_text(webhook, "secret"));
    return 0;
}

static int list(const Args *args, Error *err) {
    json_auto_t *webhooks = NULL;
    TRY(api_list("/v1/webhooks?", "webhooks", &webhooks, err));
    print_list(args, webhooks, ARGV("name", "url", "events", "format", "delivered", "dropped", "error"));
    return 0;
}

static int remove_webhooks(const Args *args, Error *err) {
    return api_delete_each("/v1/webhooks/{}", &args->operands, err);
}

static int test(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/webhooks/{}/test", args->operands.items[0]);
    return api_call("POST", path, json_object(), NULL, err);
}

static const Option add_options[] = {
    {"events", 0, "LIST", "which of approval,refusal,lifecycle,admin to send (default: all)"},
    {"format", 0, "FORMAT",
     "json, or slack for a message that people read (default: slack for Slack's own URLs)"},
    {},
};

const CliCommand webhook_commands[] = {
    {"webhook add",
     "NAME URL",
     "Send events to a URL, and print the secret that signs them; it cannot be shown again",
     "airlock webhook add siem https://siem.example.com/airlock --events refusal,admin",
     {add_options, json_options},
     add},
    {"webhook ls",
     "",
     "List the webhooks, and how their deliveries go",
     "airlock webhook ls",
     {json_options},
     list},
    {"webhook rm", "NAME...", "Remove webhooks", "airlock webhook rm siem", {}, remove_webhooks},
    {"webhook test", "NAME", "Send a webhook one message now", "airlock webhook test siem", {}, test},
    {},
};
