/* `airlock ssh`, `ssh-config` and `ssh-proxy`. The first two set up the user's own OpenSSH to run the third,
 * which is the server; see ssh_proxy/main.c. */
#include "cli/ssh.h"

#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/commands.h"

#define HOST_SUFFIX ".airlock"

enum {
    MAX_KEY_FILE = 64 * KIB
};

/* The host key is new each time, and comes from a process that ssh has started itself, so any is accepted.
 * KnownHostsCommand does that even where an earlier section of the user's file asks for strict checks. */
static const char *const settings[] = {
    ("User " SSH_DEFAULT_USER), "KnownHostsCommand /bin/echo %H %t %K",
    "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null",
    "UpdateHostKeys no",        "CheckHostIP no",
    "ForwardAgent no",          "ForwardX11 no",
};

/* The variables that say which server to use, and the options of ssh-proxy that stand in for them. */
static const struct {
    const char *option, *variable;
    bool is_path;
} server_settings[] = {
    {"url", "AIRLOCK_URL"},
    {"home", "AIRLOCK_HOME", true},
    {"ca-file", "AIRLOCK_CA_FILE", true},
    {"tenant", "AIRLOCK_TENANT"},
};

/* Appends a word for a shell, with a space in front unless it is the first. */
static void put_word(Buf *line, const char *word) {
    bool is_plain = str_is_word(str_from(word), "-_./:,+@");
    buf_printf(line, "%s%s", buf_len(line) ? " " : "", is_plain ? "" : "'");
    for (; *word; word++)
        buf_append(line, *word == '\'' ? STR("'\\''") : (Str){word, 1});
    buf_append(line, is_plain ? STR("") : STR("'"));
}

static void put_option(Buf *line, const char *option, const char *value, bool is_path) {
    _free_ char *here = is_path && *value != '/' ? getcwd(NULL, 0) : NULL;
    _free_ char *whole = xasprintf("%s%s%s", here ?: "", here ? "/" : "", value);
    buf_printf(line, " --%s", option);
    put_word(line, whole);
}

/* `options` are for ssh-proxy. %n is the host as it was typed, where %h would be in lower case. */
static int put_proxy_command(Buf *out, Str options, Error *err) {
    _free_ char *self = realpath("/proc/self/exe", NULL);
    _buf_ Buf command = {};
    if (!self)
        return fail_errno(err, "cannot find this program's own path");
    put_word(&command, self);
    buf_printf(&command, " ssh-proxy%.*s", (int)options.len, options.ptr);
    if (str_has_control(buf_str(&command)))
        return fail(err, -EINVAL, "a path or an AIRLOCK_ variable holds a control character; remove it");

    buf_append(out, STR("ProxyCommand "));
    for (const char *c = buf_cstr(&command); *c; c++)
        buf_append(out, *c == '%' ? STR("%%") : (Str){c, 1});
    buf_append(out, STR(" '%n'"));
    return 0;
}

static int read_key(const char *path, Buf *key, Error *err) {
    _buf_ Buf text = {};
    int r = text_read_file(path, MAX_KEY_FILE, &text, err);
    if (r < 0)
        return fail_context(err, r, "cannot read the API key in %s", path);
    Str line = buf_str(&text);
    while (str_strip_suffix(&line, STR("\n"))) {
    }
    if (!str_is_word(str_trim(line), "-_."))
        return fail(err, -EINVAL, "%s does not hold an API key; put only the key there", path);
    buf_append(key, str_trim(line));
    return 0;
}

static int print_config(const Args *args, Error *err) {
    _buf_ Buf options = {}, proxy_command = {}, key = {};
    const char *key_file = args_get(args, "key-file");
    FOR_EACH(setting, server_settings) {
        const char *value = getenv_nonempty(setting->variable);
        if (value)
            put_option(&options, setting->option, value, setting->is_path);
    }
    if (key_file) {
        TRY(read_key(key_file, &key, err));
        put_option(&options, "key-file", key_file, true);
    }
    TRY(put_proxy_command(&proxy_command, buf_str(&options), err));

    /* The blank line is for a file whose last line has no end. */
    printf("\nHost *" HOST_SUFFIX "\n    %s\n", buf_cstr(&proxy_command));
    FOR_EACH(setting, settings)
        printf("    %s\n", *setting);
    return 0;
}

/* The user's settings are left unread: their forwardings and commands were meant for other hosts. */
static int run_ssh(const Args *args, Error *err) {
    const char *sandbox = args->operands.items[0], *user = args_get(args, "user");
    _strv_ Strv argv = {};
    _buf_ Buf proxy_command = {}, command = {};
    if (!str_is_word(str_from(sandbox), "-_."))
        return fail(err, -EINVAL, "\"%.100s\" is no sandbox's id or name; see `airlock ls`", sandbox);
    TRY(put_proxy_command(&proxy_command, STR(""), err));

    STRV_ADD(&argv, "ssh", "-F", "/dev/null", "-l", user ?: SSH_DEFAULT_USER, "-o", "LogLevel ERROR", "-o",
             buf_cstr(&proxy_command));
    FOR_EACH(setting, settings)
        STRV_ADD(&argv, "-o", *setting);
    if (args_get(args, "tty"))
        STRV_ADD(&argv, "-tt");
    STRV_ADD(&argv, "--");
    strv_addf(&argv, "%s" HOST_SUFFIX, sandbox);

    FOR_EACH_OF(word, args->rest.items, args->rest.count)
        put_word(&command, *word);
    if (args->rest.count > 0)
        STRV_ADD(&argv, args->rest.count == 1 ? args->rest.items[0] : buf_cstr(&command));
    signals_reset();
    execvp(argv.items[0], argv.items);
    return fail(err, -ENOENT, "cannot run ssh: %s; install OpenSSH's client, or use `airlock shell`",
                strerror(errno));
}

/* The options are for programs that were not started from a shell, such as editors. If the environment names
 * another server, that one is meant, and a key that was saved for the first must not go there. */
static int use_saved_server(const Args *args, Error *err) {
    const char *url = getenv_nonempty("AIRLOCK_URL"), *home = getenv_nonempty("AIRLOCK_HOME");
    if (url ? !streq(url, args_get(args, "url") ?: "") : home && !streq(home, args_get(args, "home") ?: ""))
        return 0;
    FOR_EACH(setting, server_settings)
        if (args_get(args, setting->option) && !getenv_nonempty(setting->variable))
            setenv(setting->variable, args_get(args, setting->option), true);

    _buf_ Buf key = {};
    if (!args_get(args, "key-file") || getenv_nonempty("AIRLOCK_API_KEY"))
        return 0;
    TRY(read_key(args_get(args, "key-file"), &key, err));
    return setenv("AIRLOCK_API_KEY", buf_cstr(&key), true);
}

static int run_proxy(const Args *args, Error *err) {
    Str host = str_from(args->operands.items[0]);
    str_strip_suffix(&host, STR(HOST_SUFFIX));
    _free_ char *sandbox = str_dup(host), *self = realpath("/proc/self/exe", NULL),
                *program = xasprintf("%s/airlock-ssh-proxy", self ? dirname(self) : "");
    if (isatty(STDIN_FILENO))
        return fail(err, -EINVAL,
                    "ssh-proxy is for OpenSSH to run; use `airlock ssh` or `airlock ssh-config`");
    TRY(use_saved_server(args, err));
    execv(program, (char *const *)ARGV(program, sandbox));
    return fail(err, -ENOENT, "cannot run %s: %s; install Airlock again", program, strerror(errno));
}

static const Option key_options[] = {
    {"key-file", 0, "FILE", "read the API key from this file whenever AIRLOCK_API_KEY is not set"}, {}};

const CliCommand ssh_commands[] = {
    {
        .name = "ssh",
        .operands = "ID [-- CMD...]",
        .summary = "Open a shell or run a command in a sandbox, with OpenSSH",
        .example = "airlock ssh work -- 'make test 2>&1 | tail'",
        .options = {user_options, (const Option[]){{"tty", 't', NULL, "run the command on a terminal"}, {}}},
        .run = run_ssh,
        .without_fibers = true,
    },
    {
        .name = "ssh-config",
        .operands = "",
        .summary = "Print the settings with which ssh, scp, rsync and editors reach ID" HOST_SUFFIX,
        .example = "airlock ssh-config >> ~/.ssh/config",
        .options = {key_options},
        .run = print_config,
    },
    {
        .name = "ssh-proxy",
        .operands = "ID",
        .summary = "Serve SSH for a sandbox on stdin and stdout, as a ProxyCommand",
        .example = "airlock ssh-proxy work",
        .options = {(const Option[]){{"url", 0, "URL", "the default for AIRLOCK_URL"},
                                     {"home", 0, "DIR", "the default for AIRLOCK_HOME"},
                                     {"ca-file", 0, "FILE", "the default for AIRLOCK_CA_FILE"},
                                     {"tenant", 0, "NAME", "the default for AIRLOCK_TENANT"},
                                     {}},
                    key_options},
        .run = run_proxy,
        .without_fibers = true,
    },
    {},
};
