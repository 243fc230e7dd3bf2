#include "client/docker_login.h"

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/primitives.h"
#include "image/oci/reference.h"

/* Docker stores the login for Docker Hub under this key, though it pulls from another host. */
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"

/* What a helper gives as the user when the secret is an identity token, and what it says if it has none. */
#define TOKEN_USER "<token>"
#define NOT_FOUND "credentials not found"

static const char *key_of(const char *authority) {
    return is_docker_hub(str_from(authority)) ? DOCKER_HUB_KEY : authority;
}

/* Docker's own key wins. Older versions and other tools write a URL, or another of Docker Hub's names. */
static const json_t *find_entry(json_t *entries, const char *authority) {
    const char *key;
    const json_t *entry = json_object_get(entries, key_of(authority));
    if (entry)
        return entry;
    json_object_foreach(entries, key, entry) {
        const char *start = strstr(key, "://") ? strstr(key, "://") + 3 : key;
        Str host = {start, strcspn(start, "/")};
        if (str_equal_nocase(host, str_from(authority)) ||
            (is_docker_hub(host) && is_docker_hub(str_from(authority))))
            return entry;
    }
    return NULL;
}

/* Returns 1 if `config` has an entry for the registry. `source` names it in errors. */
static int take_stored(const json_t *config, const char *source, const char *authority, RegistryLogin *login,
                       Error *err) {
    const json_t *entry = find_entry(json_object_get(config, "auths"), authority);
    if (base64_decode(&login->password, str_from(json_text(entry, "auth"))) < 0)
        return fail(err, -EINVAL,
                    "the \"auth\" for %s in %s is not base64; correct it, or sign in with --username",
                    authority, source);
    if (buf_len(&login->password) == 0 && *json_text(entry, "username"))
        buf_printf(&login->password, "%s:%s", json_text(entry, "username"), json_text(entry, "password"));
    buf_append(&login->identity_token, str_from(json_text(entry, "identitytoken")));
    buf_append(&login->access_token, str_from(json_text(entry, "registrytoken")));
    return entry != NULL;
}

/* Returns whether the helper has a login. A broken one only gets a warning, as most images need no login. Its
 * output is never shown, since that may hold the secret. */
static bool ask_helper(const char *helper, const char *authority, RegistryLogin *login) {
    _free_ char *path = xasprintf("PATH=%s", getenv("PATH") ?: "/usr/bin"),
                *program = xasprintf("docker-credential-%s", helper);
    _buf_ Buf text = {};
    json_auto_t *answer = NULL;
    const Subprocess tool = {.argv = ARGV("env", path, program, "get"),
                             .input = str_from(key_of(authority)),
                             .output = &text,
                             .timeout = MINUTE,
                             .may_exit_with_1 = true};
    if (!str_is_word(str_from(helper), "-_.") || subprocess_run(&tool, NULL) < 0 ||
        json_parse_object(buf_str(&text), &answer, NULL) < 0) {
        if (!strstr(buf_cstr(&text), NOT_FOUND))
            log_line("warning: %.100s is missing, or gave no login for %s; going on without it", program,
                     authority);
        return false;
    }
    const char *user = json_text(answer, "Username"), *secret = json_text(answer, "Secret");
    if (streq(user, TOKEN_USER))
        buf_append(&login->identity_token, str_from(secret));
    else if (*secret)
        buf_printf(&login->password, "%s:%s", user, secret);
    return *secret;
}

/* Leaves NULL for empty text. */
static int parse_config(Str text, const char *source, json_t **ret, Error *err) {
    Error why;
    if (text.len > 0 && json_parse_object(text, ret, &why) < 0)
        return fail(err, -EINVAL, "%s is malformed (%s); correct it, or sign in with --username", source,
                    why.message);
    return 0;
}

int docker_login_find(const char *authority, RegistryLogin *login, Error *err) {
    static const char variable[] = "DOCKER_AUTH_CONFIG";
    json_auto_t *from_variable = NULL, *config = NULL;
    TRY(parse_config(str_from(getenv(variable)), variable, &from_variable, err));
    if (TRY(take_stored(from_variable, variable, authority, login, err)))
        return 0;

    const char *folder = getenv_nonempty("DOCKER_CONFIG");
    _free_ char *path = xasprintf("%s%s/config.json", folder ?: getenv("HOME") ?: "", folder ? "" : "/.docker");
    _buf_ Buf text = {};
    int r = text_read_file(path, MIB, &text, err);
    if (r == -EILSEQ)
        return fail_context(err, r, "cannot read %s", path);
    TRY(parse_config(buf_str(&text), path, &config, err));

    const char *helper = json_string_value(find_entry(json_object_get(config, "credHelpers"), authority))
                             ?: json_text(config, "credsStore");
    if (!*helper || !ask_helper(helper, authority, login))
        TRY(take_stored(config, path, authority, login, err));
    return 0;
}
