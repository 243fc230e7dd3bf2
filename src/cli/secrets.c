/* `airlock secret ...`. A value is read from stdin, never from the command line, where `ps` would show it. */
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/common/args.h"
#include "cli/common/hidden_input.h"
#include "cli/common/print.h"
#include "cli/common/ssh_secret.h"
#include "client/endpoint.h"
#include "crypto/primitives.h"
#include "secret/secret.h"

static int read_input(const char *name, Buf *text, Error *err) {
    if (isatty(STDIN_FILENO)) {
        _free_ char *prompt = xasprintf("Value of %s: ", name);
        int r = hidden_input_read(STDIN_FILENO, STDERR_FILENO, prompt, text);
        return r < 0 ? fail_code(err, r, "cannot read the secret's value from the terminal") : 0;
    }
    int r = text_read(STDIN_FILENO, (size_t)4 * SECRET_MAX_VALUE, text, err);
    if (r == -EFBIG)
        return fail(err, r, "the secret's value exceeds %d bytes; check what was passed", SECRET_MAX_VALUE);
    return r < 0 ? fail_context(err, r, "cannot read the secret's value from stdin") : 0;
}

static int put_value(json_t *object, const char *key, Str text, Error *err) {
    _buf_ Buf value = {};
    secret_value_normalize(text, &value);
    TRY(secret_value_check(buf_str(&value), err));
    return json_object_set_new(object, key, json_string(buf_cstr(&value)));
}

static int describe_oauth(const Args *args, Str input, json_t *request, Error *err) {
    static const char *const keys[][2] = {{"token-url", "url"},
                                          {"client-id", "client_id"},
                                          {"scope", "scope"},
                                          {"audience", "audience"},
                                          {"client-auth", "client_auth"}};
    _strv_ Strv resources = args_all(args, "resource");
    json_t *oauth = json_object(), *list;
    json_object_set_new(request, "oauth", oauth);
    FOR_EACH(key, keys)
        TRY(option_to_text(args, (*key)[0], oauth, (*key)[1], err));
    if (resources.count > 0) {
        TRY(text_list(&resources, "a resource", &list, err));
        json_object_set_new(oauth, "resource", list);
    }
    if (!args_get(args, "refresh"))
        return put_value(oauth, "client_secret", input, err);

    Str first, second;
    str_cut(input, '\n', &first, &second);
    TRY(put_value(oauth, "refresh_token", str_head(input, first.len + 1), err));
    while (str_strip_prefix(&second, STR("\n"))) {
    }
    return second.len > 0 ? put_value(oauth, "client_secret", second, err) : 0;
}

/* The path or the command goes into a file that only root can write, so that the server can never choose one.
 */
static int define_source(const Args *args, json_t *request, char **path, Error *err) {
    const char *file = args_get(args, "file"), *command = args_get(args, "command");
    if (geteuid() != 0 || endpoint_url())
        return fail(err, -EACCES,
                    "--file and --command are for the operator only; run this as root on the server's host");
    _free_ char *here = getcwd(NULL, 0), *whole = xasprintf("%s/%s", here ?: "", file ?: "");
    json_auto_t *source =
        file ? json_pack("{si, ss}", "version", SOURCE_VERSION, "file", *file == '/' ? file : whole)
             : json_pack("{si, ss, ss, ss}", "version", SOURCE_VERSION, "command", command, "path",
                         getenv("PATH") ?: "/bin", "home", getenv("HOME") ?: "/");
    if (!source)
        return fail(err, -EINVAL, "the source is not UTF-8 text; give another");

    RandomHex id = random_hex(16);
    _buf_ Buf text = {};
    _free_ char *folder = xasprintf("%s/" HOME_SOURCES, home_path());
    *path = xasprintf("%s/%s", folder, id.text);
    json_append(&text, source);
    int r = make_folder(AT_FDCWD, folder, 0700) ?: write_file_atomically(*path, buf_str(&text), 0600);
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", folder);
    json_object_set_new(request, "source",
                        json_pack("{ss, ss}", "id", id.text, "kind", file ? "file" : "command"));
    return option_to_text(args, "cache", json_object_get(request, "source"), "cache", err);
}

static int check_options(const Args *args, Error *err) {
    static const char *const needs[][3] = {
        {"cache", "file", "command"}, {"token-url", "client-id"}, {"client-id", "token-url"},
        {"scope", "token-url"},       {"refresh", "token-url"},   {"client-auth", "token-url"},
        {"audience", "token-url"},    {"resource", "token-url"},
    };
    FOR_EACH(row, needs)
        if (args_get(args, (*row)[0]) && !args_get(args, (*row)[1]) &&
            !((*row)[2] && args_get(args, (*row)[2])))
            return fail(err, -EINVAL, "--%s does nothing alone; give --%s too", (*row)[0], (*row)[1]);
    if ((args_get(args, "file") != NULL) + (args_get(args, "command") != NULL) +
            (args_get(args, "token-url") != NULL) >
        1)
        return fail(err, -EINVAL,
                    "a secret comes from one place; give one of --file, --command and --token-url");
    return 0;
}

static int describe_kept_names(const Args *args, json_t *request, Error *err) {
    _strv_ Strv texts = args_all(args, "keep"), checked = {};
    json_t *names;
    if (texts.count == 0)
        return 0;
    TRY(text_list(&texts, "a name to keep", &names, err));
    json_object_set_new(request, "keep", names);
    return kept_names_parse(names, &checked, err);
}

static int describe_ssh(const Args *args, const Destinations *destinations, json_t *request, Error *err) {
    if (!destinations_are_ssh(destinations))
        return args_get(args, "known-hosts") || args_get(args, "passphrase-file")
                   ? fail(err, -EINVAL,
                          "--known-hosts and --passphrase-file are for an SSH key; give --to HOST=ssh:USER")
                   : 0;
    if (isatty(STDIN_FILENO) || args_get(args, "file") || args_get(args, "command") ||
        args_get(args, "token-url"))
        return fail(err, -EINVAL, "an SSH key is read from stdin; end the command with < FILE");
    return ssh_secret_add_pins(args, destinations, request, err);
}

/* Checks the options before the value is read, so that nobody types a secret in vain. */
static int describe(const Args *args, json_t *request, Error *err) {
    _strv_ Strv texts = args_all(args, "to");
    _cleanup_(destinations_free) Destinations checked = {};
    json_t *destinations;
    TRY(check_options(args, err));
    TRY(secret_name_check(args->operands.items[0], err));
    TRY(text_list(&texts, "a destination", &destinations, err));
    json_object_set_new(request, "to", destinations);
    if (args_get(args, "for"))
        TRY(preset_find(args_get(args, "for"), &(const Preset *){NULL}, err));
    if (!args_get(args, "for") || texts.count > 0)
        TRY(destinations_parse(destinations, &checked, err));
    TRY(describe_ssh(args, &checked, request, err));
    TRY(describe_kept_names(args, request, err));
    TRY(option_to_text(args, "tls", request, "tls", err));
    TRY(option_to_text(args, "for", request, "for", err));
    return option_to_text(args, "ttl", request, "ttl", err);
}

static int set(const Args *args, Error *err) {
    const char *name = args->operands.items[0];
    json_auto_t *request = json_object(), *stored = NULL;
    _free_ char *source = NULL, *path = api_path("/v1/secrets/{}", name);
    _buf_ Buf input = {};
    prctl(PR_SET_DUMPABLE, 0);
    TRY(describe(args, request, err));
    if (args_get(args, "file") || args_get(args, "command")) {
        TRY(define_source(args, request, &source, err));
    } else {
        TRY(read_input(name, &input, err));
        TRY(args_get(args, "token-url") ? describe_oauth(args, buf_str(&input), request, err)
            : json_object_get(request, "known_hosts")
                ? ssh_secret_add_key(args, buf_str(&input), request, err)
                : put_value(request, "value", buf_str(&input), err));
    }

    int r = api_call("PUT", path, TAKE(request), &stored, err);
    if (r == ERR_REFUSED && source)
        unlink(source);
    print_warnings(stored);
    return r;
}

static const Option set_options[] = {
    {"to", 0, "DEST",
     "send it to HOST[:PORT][/PATH][=FORM]; FORM is bearer, header:NAME, basic:USER, query:NAME, "
     "login:FIELD, "
     "aws:REGION/SERVICE, ssh:USER, postgres:USER or mysql:USER; repeatable"},
    {"for", 0, "PRESET", "use a preset's destinations and variables: github, anthropic or openai"},
    {"keep", 0, "NAME",
     "do not strip this credential header or parameter when the guest sends it; repeatable"},
    {"known-hosts", 0, "FILE",
     "for an SSH key: pin the host keys in this file (default: ~/.ssh/known_hosts); repeatable"},
    {"passphrase-file", 0, "FILE", "for an SSH key: read its passphrase from this file instead of asking"},
    {"tls", 0, "HOW", "for PostgreSQL: verified (default), or optional to allow SCRAM without verified TLS"},
    {"ttl", 0, "DURATION", "expire the secret after this long (default: never)"},
    {"file", 0, "PATH", "operator only: read the value from this host file when it is needed"},
    {"command", 0, "SHELL", "operator only: run this host command for the value when it is needed"},
    {"cache", 0, "DURATION", "how long to cache a value from --file or --command (default: 1m)"},
    {"token-url", 0, "URL", "get OAuth 2 tokens from this URL; stdin is then the client secret"},
    {"client-id", 0, "ID", "the OAuth client id"},
    {"scope", 0, "SCOPE", "the OAuth scope to request"},
    {"audience", 0, "NAME", "the OAuth audience, which Auth0 and others require"},
    {"resource", 0, "URI", "the OAuth resource indicator (RFC 8707); repeatable"},
    {"refresh", 0, NULL, "stdin is a refresh token, then optionally the client secret on a second line"},
    {"client-auth", 0, "HOW", "how to send the client's credentials: basic (default) or body"},
    {},
};

static int list(const Args *args, Error *err) {
    json_auto_t *secrets = NULL;
    TRY(api_list("/v1/secrets?", "secrets", &secrets, err));
    print_list(args, secrets, ARGV("name", "from", "updated", "expires", "last_used", "keep", "to"));
    return 0;
}

static int remove_secrets(const Args *args, Error *err) {
    return api_delete_each("/v1/secrets/{}", &args->operands, err);
}

static int rotate_key(const Args *args, Error *err) {
    return api_call("POST", "/v1/master-key/rotate", NULL, NULL, err);
}

const CliCommand secret_commands[] = {
    {"secret set",
     "NAME",
     "Store a secret, read from stdin, and the destinations it may be sent to",
     "printf %s \"$TOKEN\" | airlock secret set GITHUB_TOKEN --to github.com=basic:x-access-token",
     {set_options},
     set},
    {"secret ls",
     "",
     "List the secrets, their destinations and last use; values are never shown",
     "airlock secret ls",
     {json_options},
     list},
    {"secret rm",
     "NAME...",
     "Remove secrets, and revoke them in running sandboxes",
     "airlock secret rm GITHUB_TOKEN",
     {},
     remove_secrets},
    {"secret rekey",
     "",
     "Replace the master key, and re-encrypt every secret",
     "sudo airlock secret rekey",
     {},
     rotate_key},
    {},
};
