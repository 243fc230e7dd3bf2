#include "template/devcontainer/scripts.h"

#include "base/alloc.h"
#include "template/devcontainer/variables.h"

#define START_HOOK "postStartCommand"
#define START_LOG "/tmp/dev-container-start.log"
#define STARTED_MARK "/tmp/.dev-container-started"
#define MAX_RESTART_WAIT (1 * MINUTE)

static const char *const hooks[] = {"onCreateCommand", "updateContentCommand", "postCreateCommand",
                                    START_HOOK};

void shell_quote(Buf *out, Str word) {
    buf_append(out, STR(" '"));
    for (size_t i = 0; i < word.len; i++)
        buf_append(out, word.ptr[i] == '\'' ? STR("'\\''") : (Str){word.ptr + i, 1});
    buf_append(out, STR("'"));
}

/* The specification's rule: other characters become underscores, and leading digits and underscores become
 * one. */
static void write_option_name(const char *name, Buf *out) {
    size_t start = 0;
    while (name[start] && (is_digit(name[start]) || !is_alnum(name[start])))
        start++;
    buf_append(out, start > 0 || !*name ? STR("_") : STR(""));
    for (const char *c = name + start; *c; c++)
        buf_append_upper(out, is_alnum(*c) ? (Str){c, 1} : STR("_"));
}

/* The specification's CLI puts a value between double quotes as it is, and features count on $HOME and \" to
 * work there. So only what would end the quotes is escaped. */
static void write_option_value(Str value, Buf *out) {
    buf_append(out, STR("\""));
    for (size_t length; value.len > 0; value = str_skip(value, length)) {
        length = value.ptr[0] == '\\' ? 2 : 1;
        buf_append(out, value.ptr[0] == '"' || length > value.len ? STR("\\") : STR(""));
        buf_append(out, str_head(value, length));
    }
    buf_append(out, STR("\""));
}

static void write_user(const char *variable, const char *user, Buf *out) {
    Str name = {user, strcspn(user, ":")};
    _free_ char *assignment = xasprintf("%s=%s", variable, user);
    buf_append(out, STR("export"));
    shell_quote(out, str_from(assignment));
    buf_printf(out, " %s_HOME=\"$(home_of", variable);
    shell_quote(out, name);
    buf_append(out, STR(")\"\n"));
}

void feature_script_write(const json_t *options, DevUsers users, Buf *out) {
    const char *name;
    const json_t *value;
    buf_append(
        out,
        STR("set -e\n"
            "home_of() {\n"
            "    while IFS=: read -r name _ id _ _ home _; do\n"
            "        if [ \"$1\" = \"$name\" ] || [ \"$1\" = \"$id\" ]; then echo \"$home\"; return; fi\n"
            "    done </etc/passwd\n"
            "}\n"
            "(\n"
            "cd " FEATURE_FOLDER "\n"));
    write_user("_CONTAINER_USER", users.container, out);
    write_user("_REMOTE_USER", users.remote, out);
    json_object_foreach((json_t *)options, name, value) {
        buf_append(out, STR("export "));
        write_option_name(name, out);
        buf_append(out, STR("="));
        write_option_value(json_str(value), out);
        buf_append(out, STR("\n"));
    }
    buf_append(out, STR("./install.sh\n"
                        ")\n"
                        "rm -rf " FEATURE_FOLDER "\n"));
}

/* Its variables have a prefix, as they share one name space with the environment. */
static const char lifecycle_functions[] =
    "# Written by Airlock, from devcontainer.json.\n"
    "\n"
    "run() {\n"
    "    airlock_name=$1\n"
    "    shift\n"
    "    echo \"Running $airlock_name\"\n"
    "    (exec \"$@\") && return\n"
    "    airlock_status=$?\n"
    "    echo \"$airlock_name exited with $airlock_status\" >&2\n"
    "    exit \"$airlock_status\"\n"
    "}\n"
    "\n"
    "wait_for_jobs() {\n"
    "    airlock_status=0\n"
    "    for airlock_job in $airlock_jobs; do wait \"$airlock_job\" || airlock_status=$?; done\n"
    "    airlock_jobs=\n"
    "    [ \"$airlock_status\" = 0 ] || exit \"$airlock_status\"\n"
    "}\n"
    "\n"
    "run_entrypoint() {\n"
    "    if [ -n \"$1\" ] && sudo -n -u \"$1\" true 2>/dev/null; then\n"
    "        sudo -n -EH -u \"$1\" env PATH=\"$PATH\" /bin/sh -c \"$2\"\n"
    "    else\n"
    "        /bin/sh -c \"$2\"\n"
    "    fi || echo \"The entrypoint $2 exited with $?\" >&2\n"
    "}\n"
    "\n"
    "# The variables go through a file, as the shell's own files may print, or leave a process running.\n"
    "import_variables() {\n"
    "    airlock_file=/tmp/.dev-container-variables.$$\n"
    "    \"$SHELL\" \"$1\" \"/bin/sh -c 'export -p' >$airlock_file\" </dev/null >/dev/null 2>&1\n"
    "    [ ! -f \"$airlock_file\" ] || command . \"$airlock_file\"\n"
    "    rm -f \"$airlock_file\"\n"
    "}\n"
    "\n"
    "await_start_commands() {\n"
    "    start_commands &\n"
    "    airlock_job=$! airlock_left=$1\n"
    "    while kill -0 \"$airlock_job\" 2>/dev/null; do\n"
    "        if [ \"$airlock_left\" -le 0 ]; then\n"
    "            echo \"" START_HOOK " has not ended in $1 seconds, so it counts as a service\"\n"
    "            return 0\n"
    "        fi\n"
    "        airlock_left=$((airlock_left - 1))\n"
    "        sleep 1\n"
    "    done\n"
    "    wait \"$airlock_job\"\n"
    "}\n";

static bool has_command(const json_t *command) {
    return str_trim(json_str(command)).len + json_array_size(command) + json_object_size(command) > 0;
}

static bool any_source_has(const Lifecycle *lifecycle, const char *key) {
    for (size_t i = 0; i < json_array_size(lifecycle->sources); i++)
        if (has_command(json_object_get(json_array_get(lifecycle->sources, i), key)))
            return true;
    return false;
}

void lifecycle_describe(const Lifecycle *lifecycle, Buf *out) {
    FOR_EACH(hook, hooks)
        if (any_source_has(lifecycle, *hook))
            buf_printf(out, "%s%s", buf_len(out) ? ", " : "", *hook);
}

bool lifecycle_remove_commands(json_t *sources) {
    bool had_any = false;
    for (size_t i = 0; i < json_array_size(sources); i++)
        FOR_EACH(hook, hooks)
            had_any |= json_object_del(json_array_get(sources, i), *hook) == 0;
    return had_any;
}

bool lifecycle_has_start(const Lifecycle *lifecycle) {
    return any_source_has(lifecycle, START_HOOK) || any_source_has(lifecycle, "entrypoint");
}

/* A string is for the shell, and a list is run as it is. */
static void write_command(const char *name, const json_t *command, const char *ending, Buf *out) {
    if (!has_command(command))
        return;
    buf_append(out, STR("    run"));
    shell_quote(out, str_from(name));
    if (json_is_string(command)) {
        buf_append(out, STR(" /bin/sh -c"));
        shell_quote(out, json_str(command));
    }
    for (size_t i = 0; i < json_array_size(command); i++)
        shell_quote(out, json_str(json_array_get(command, i)));
    buf_printf(out, "%s\n", ending);
}

/* The commands of an object run side by side. */
static void write_hook(const Lifecycle *lifecycle, const char *hook, Buf *out) {
    for (size_t i = 0; i < json_array_size(lifecycle->sources); i++) {
        const json_t *source = json_array_get(lifecycle->sources, i), *each;
        json_t *command = json_object_get(source, hook);
        _free_ char *name = xasprintf("%s of %.200s", hook, json_text(source, "id"));
        const char *key;
        json_object_foreach(command, key, each) {
            _free_ char *part = xasprintf("\"%s\" in %s", key, name);
            write_command(part, each, " & airlock_jobs=\"$airlock_jobs $!\"", out);
        }
        if (json_is_object(command))
            buf_append(out, STR("    wait_for_jobs\n"));
        else
            write_command(name, command, "", out);
    }
}

/* The script runs as the remote user, and entrypoints are the container user's. */
static void write_entrypoints(const Lifecycle *lifecycle, Buf *out) {
    const char *user =
        streq(lifecycle->users.container, lifecycle->users.remote) ? "" : lifecycle->users.container;
    _free_ char *for_sudo = xasprintf("%s%.*s", is_digit(*user) ? "#" : "", (int)strcspn(user, ":"), user);
    for (size_t i = 0; i < json_array_size(lifecycle->sources); i++) {
        const json_t *entrypoint = json_object_get(json_array_get(lifecycle->sources, i), "entrypoint");
        if (!has_command(entrypoint))
            continue;
        buf_append(out, STR("    run_entrypoint"));
        shell_quote(out, str_from(for_sudo));
        shell_quote(out, json_str(entrypoint));
        buf_append(out, STR("\n"));
    }
}

static void write_environment(const Lifecycle *lifecycle, Buf *out) {
    const char *probe = lifecycle->probe, *name;
    const json_t *value;
    if (!streq(probe, "none"))
        buf_printf(out, "    import_variables %s\n",
                   streq(probe, "loginShell")         ? "-lc"
                   : streq(probe, "interactiveShell") ? "-ic"
                                                      : "-lic");
    json_object_foreach((json_t *)lifecycle->remote_env, name, value) {
        if (!*name || variable_name_length(str_from(name)) < strlen(name))
            continue;
        _free_ char *assignment = xasprintf("%s=%s", name, json_string_value(value) ?: "");
        buf_printf(out, "    %s", json_is_null(value) ? "unset" : "export");
        shell_quote(out, str_from(json_is_null(value) ? name : assignment));
        buf_append(out, STR("\n"));
    }
    buf_append(out, STR("    cd"));
    shell_quote(out, str_from(lifecycle->folder));
    buf_append(out, STR(" || exit\n"));
}

/* A later start has no network. Its commands have succeeded once with one, so their failure stops nothing. */
void lifecycle_script_write(const Lifecycle *lifecycle, Buf *out) {
    buf_append(out, str_from(lifecycle_functions));
    buf_append(out, STR("\nprepare() {\n"));
    write_entrypoints(lifecycle, out);
    write_environment(lifecycle, out);
    buf_append(out, STR("}\n\ncreate_commands() {\n    :\n"));
    for (const char *const *hook = hooks; !streq(*hook, START_HOOK); hook++)
        write_hook(lifecycle, *hook, out);
    buf_append(out, STR("}\n\nstart_commands() {\n    :\n"));
    write_hook(lifecycle, START_HOOK, out);
    buf_printf(out,
               "}\n"
               "\n"
               "case $1 in\n"
               "create) prepare; create_commands; await_start_commands %u; exit ;;\n"
               "start) { prepare; await_start_commands %u; } >" START_LOG " 2>&1; : >" STARTED_MARK " ;;\n"
               "ready) [ -e " STARTED_MARK " ] || exit 1 ;;\n"
               "esac\n"
               "shift\n"
               "exec \"$@\"\n",
               (unsigned)(lifecycle->start_timeout / SEC),
               (unsigned)(MIN(lifecycle->start_timeout / 2, MAX_RESTART_WAIT) / SEC));
}
