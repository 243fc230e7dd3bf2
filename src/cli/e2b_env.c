/* `airlock e2b env`: prints the environment that points E2B's SDKs at this server. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/new_sandbox.h"
#include "client/ca_bundle.h"
#include "client/endpoint.h"
#include "crypto/primitives.h"
#include "protocol/api_key.h"

#include <stdio.h>

#define DEFAULT_TTL "7d"

static int describe_key(const Args *args, json_t **ret, Error *err) {
    const char *role = args_get(args, "role") ?: "agent";
    if (!streq(role, "agent") && !streq(role, "admin"))
        return fail(err, -EINVAL, "E2B's clients cannot use the role \"%.50s\"; give agent or admin", role);
    json_auto_t *request =
        json_pack("{ss+, ss, ss}", "name", "e2b-", random_hex(4).text, "role", role, "ttl", DEFAULT_TTL);
    json_t *policy;
    TRY(option_to_text(args, "ttl", request, "ttl", err));
    TRY(policy_from_options(args, &policy, err));
    json_object_set_new(request, streq(role, "agent") ? "policy" : "e2b_policy", policy);
    if (args_get(args, "volume")) {
        json_object_update_missing_new(policy, json_pack("{s[]}", "volumes"));
        TRY(option_to_list(args, "volume", policy, "volumes", err));
    }
    *ret = TAKE(request);
    return 0;
}

static int make_key(const Args *args, json_t *request, Buf *ret, Error *err) {
    json_auto_t *key = NULL;
    TRY(api_call("POST", "/v1/keys", json_incref(request), &key, err));
    const char *expires = json_text(key, "expires");
    bool is_closed = !args_get(args, "allow") && !args_get(args, "policy");
    log_line("created the %s key %s, which %s%s%s", json_text(key, "role"), json_text(key, "name"),
             *expires ? "expires at " : "never expires", expires,
             is_closed ? "; its sandboxes reach no host until --allow or --policy names one" : "");
    buf_append(ret, str_from(json_text(key, "key")));
    return 0;
}

static void print_export(const char *name, Str value) {
    printf("export %s='", name);
    for (size_t i = 0; i < value.len; i++)
        fputs(value.ptr[i] == '\'' ? "'\\''" : (char[]){value.ptr[i], '\0'}, stdout);
    puts("'");
}

static int print_environment(const Args *args, Error *err) {
    json_auto_t *request = NULL, *address = NULL, *trust = json_object();
    _buf_ Buf key = {}, respelled = {};
    TRY(describe_key(args, &request, err));
    TRY(api_call("POST", "/v1/e2b", NULL, &address, err));
    Str url = str_from(endpoint_url() ?: json_text(address, "url")),
        domain = str_from(json_text(address, "domain"));
    str_strip_suffix(&url, STR("/"));
    if (str_strip_prefix(&(Str){url.ptr, url.len}, STR("https://")))
        TRY(ca_bundle_variables(trust, err));

    /* Any option asks for a new key. With none, reuse AIRLOCK_API_KEY. */
    if (args->names.count == 0)
        buf_append(&key, str_from(getenv("AIRLOCK_API_KEY")));
    if (buf_len(&key) == 0)
        TRY(make_key(args, request, &key, err));

    /* These lines go to a shell or a terminal, so check what the server sent. */
    Str digits = buf_str(&key);
    if (!str_strip_prefix(&digits, STR(KEY_PREFIX)) || !str_is_word(digits, "") ||
        !str_is_word(url, "-_.:/[]") || !str_is_word(domain, "-_.:"))
        return fail(err, -EPROTO, "the server's answer is malformed; check AIRLOCK_URL");
    buf_printf(&respelled, E2B_KEY_PREFIX "%.*s", STR_ARG(digits));
    print_export("E2B_API_URL", url);
    print_export("E2B_SANDBOX_URL", url);
    print_export("E2B_VOLUME_API_URL", url);
    print_export("E2B_DOMAIN", domain);
    print_export("E2B_API_KEY", buf_str(&respelled));

    const char *name;
    const json_t *path;
    json_object_foreach(trust, name, path)
        print_export(name, json_str(path));
    return 0;
}

static const Option options[] = {
    {"allow", 0, "RULE", "let the key's sandboxes reach HOST[:PORT], *.DOMAIN or group:NAME; repeatable"},
    {"secret", 0, "NAME", "let the key's sandboxes use this secret; repeatable"},
    {"volume", 0, "NAME[:ro]", "let the key use this volume, or with :ro only read it; repeatable"},
    {"policy", 0, "FILE", "a policy file in YAML or JSON; --allow and --secret add to it"},
    {"role", 0, "ROLE", "the key's role: agent (default), or admin to make templates, secrets and volumes"},
    {"ttl", 0, "DURATION", "expire the key after this long, or `never` (default: " DEFAULT_TTL ")"},
    {},
};

const CliCommand e2b_env_command = {
    "e2b env",
    "",
    "Print the environment for E2B's SDKs, with AIRLOCK_API_KEY or a new key",
    "source <(airlock e2b env --allow example.com)",
    {options},
    print_environment,
};
