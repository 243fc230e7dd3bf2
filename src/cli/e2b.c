/* `airlock e2b env`. */
#include "base/crypto.h"
#include "base/log.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/endpoint.h"
#include "config/policy_file.h"
#include "store/keys.h"

#include <stdio.h>

static int make_key(const Args *args, Buf *ret, Error *err) {
    json_auto_t *key = NULL;
    json_t *policy = NULL;
    if (args_get(args, "policy"))
        TRY(policy_file_read(args_get(args, "policy"), NULL, &policy, err));
    TRY(api_call("POST", "/v1/keys",
                 json_pack("{ss+, ss, so*}", "name", "e2b-", random_hex(4).text, "role",
                           policy ? "agent" : "admin", "policy", policy),
                 &key, err));
    log_line("made an %s's key; remove it with `airlock key rm %s`", json_text(key, "role"),
             json_text(key, "name"));
    buf_append(ret, str_from(json_text(key, "key")));
    return 0;
}

static int print_environment(const Args *args, Error *err) {
    json_auto_t *address = NULL;
    _buf_ Buf key = {};
    TRY(api_call("POST", "/v1/e2b", NULL, &address, err));
    Str url = str_from(endpoint_url() ?: json_text(address, "url")),
        domain = str_from(json_text(address, "domain"));
    str_strip_suffix(&url, STR("/"));
    if (!args_get(args, "policy"))
        buf_append(&key, str_from(getenv("AIRLOCK_API_KEY")));
    if (buf_len(&key) == 0)
        TRY(make_key(args, &key, err));

    /* A shell will run these lines. */
    Str digits = buf_str(&key);
    if (!str_strip_prefix(&digits, STR(KEY_PREFIX)) || !str_is_word(digits, "") ||
        !str_is_word(url, "-_.:/[]") || !str_is_word(domain, "-_.:"))
        return fail(err, -EPROTO, "the server's answer is malformed; check AIRLOCK_URL");
    static const char *const urls[] = {"API", "SANDBOX", "VOLUME_API"};
    FOR_EACH(name, urls)
        printf("export E2B_%s_URL='%.*s'\n", *name, (int)url.len, url.ptr);
    printf("export E2B_DOMAIN='%s'\nexport E2B_API_KEY='" E2B_KEY_PREFIX "%.*s'\n", domain.ptr,
           STR_ARG(digits));
    return 0;
}

static const Option options[] = {
    {"policy", 0, "FILE",
     "make an agent's key, held to this policy (default: AIRLOCK_API_KEY, or a new admin's)"},
    {},
};

const CliCommand e2b_env_command = {
    "e2b env",
    "",
    "Print the variables that point E2B's SDKs here",
    "source <(airlock e2b env)",
    {options},
    print_environment,
};
