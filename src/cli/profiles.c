/* `airlock profile`. To the server a profile is a secret whose "from" is "profile". */
#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/args.h"
#include "cli/common/print.h"

#define COLUMNS ARGV("name", "updated", "expires", "last_used", "to")

static int save(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/profile", args->operands.items[1]);
    json_auto_t *request = json_pack("{so}", "name", json_lossy(str_from(args->operands.items[0]))),
                *saved = NULL;
    TRY(option_to_text(args, "ttl", request, "ttl", err));
    TRY(api_call("POST", path, TAKE(request), &saved, err));
    json_auto_t *one = json_pack("[O]", saved);
    args_get(args, "json") ? print_json(saved) : print_list(args, one, COLUMNS);
    return 0;
}

static int fetch_profiles(json_t *profiles, Error *err) {
    json_auto_t *secrets = NULL;
    TRY(api_list("/v1/secrets?", "secrets", &secrets, err));
    for (size_t i = 0; i < json_array_size(secrets); i++)
        if (streq(json_text(json_array_get(secrets, i), "from"), "profile"))
            json_array_append(profiles, json_array_get(secrets, i));
    return 0;
}

static int list(const Args *args, Error *err) {
    json_auto_t *profiles = json_array();
    TRY(fetch_profiles(profiles, err));
    print_list(args, profiles, COLUMNS);
    return 0;
}

static int revoke_profiles(const Args *args, Error *err) {
    json_auto_t *profiles = json_array();
    _strv_ Strv known = {};
    TRY(fetch_profiles(profiles, err));
    for (size_t i = 0; i < json_array_size(profiles); i++)
        STRV_ADD(&known, json_text(json_array_get(profiles, i), "name"));
    for (size_t i = 0; i < args->operands.count; i++)
        if (!strv_contains(&known, args->operands.items[i]))
            return fail(err, -ENOENT, "there is no profile %.200s; `airlock profile ls` lists them",
                        args->operands.items[i]);
    return api_delete_each("/v1/secrets/{}", &args->operands, err);
}

const CliCommand profile_commands[] = {
    {"profile save",
     "NAME ID",
     "Save a sandbox's login cookies as a profile, for use with --profile",
     "airlock profile save shop work --ttl 7d",
     {(const Option[]){{"ttl", 0, "DURATION", "expire the profile after this long (default: never)"}, {}},
      json_options},
     save},
    {"profile ls",
     "",
     "List the profiles and their sites; cookies are never shown",
     "airlock profile ls",
     {json_options},
     list},
    {"profile rm",
     "NAME...",
     "Remove profiles, and revoke them in running sandboxes",
     "airlock profile rm shop",
     {},
     revoke_profiles},
    {},
};
