/* `airlock key ...`: API keys. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/args.h"
#include "cli/common/print.h"
#include "config/policy_file.h"

static const Option tenant_options[] = {
    {"tenant", 0, "TENANT", "operator only: the tenant that the keys belong to (default: AIRLOCK_TENANT)"},
    {}};

static void choose_tenant(const Args *args) {
    if (args_get(args, "tenant"))
        setenv("AIRLOCK_TENANT", args_get(args, "tenant"), true);
}

static int create(const Args *args, Error *err) {
    json_auto_t *request = json_pack("{so}", "name", json_sanitized(str_from(args->operands.items[0]))),
                *key = NULL;
    json_t *policy = NULL;
    TRY(option_to_text(args, "role", request, "role", err));
    TRY(option_to_text(args, "ttl", request, "ttl", err));
    if (args_get(args, "policy")) {
        TRY(policy_file_read(args_get(args, "policy"), NULL, &policy, err));
        json_object_set_new(request, "policy", policy);
    }
    choose_tenant(args);
    TRY(api_call("POST", "/v1/keys", TAKE(request), &key, err));
    puts(json_text(key, "key"));
    return 0;
}

static int list(const Args *args, Error *err) {
    json_auto_t *keys = NULL;
    choose_tenant(args);
    TRY(api_list("/v1/keys?", "keys", &keys, err));
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (json_object_get(json_array_get(keys, i), "damaged"))
            log_line("the key %s is refused, as its record is damaged; remove it, and make a new one",
                     json_text(json_array_get(keys, i), "name"));
    print_list(args, keys, ARGV("name", "tenant", "role", "created", "expires", "last_used", "person"));
    return 0;
}

static int remove_keys(const Args *args, Error *err) {
    choose_tenant(args);
    return api_delete_each("/v1/keys/{}", &args->operands, err);
}

static const Option create_options[] = {
    {"role", 0, "ROLE", "the key's role: agent (default), approver or admin"},
    {"policy", 0, "FILE", "the key's policy: the most that its sandboxes may be allowed"},
    {"ttl", 0, "DURATION", "expire the key after this long, such as 30d (default: never)"},
    {},
};

const CliCommand key_commands[] = {
    {"key create",
     "NAME",
     "Create an API key and print it; it cannot be shown again",
     "airlock key create ci --tenant acme --policy ci.yaml --ttl 30d",
     {tenant_options, create_options},
     create},
    {"key ls", "", "List the API keys", "airlock key ls", {tenant_options, json_options}, list},
    {"key rm",
     "NAME...",
     "Remove API keys, and close their connections",
     "airlock key rm ci --tenant acme",
     {tenant_options},
     remove_keys},
    {},
};
