/* `airlock agent`: puts a coding agent on a checkout, and offers its work at the end. It is the other
 * commands in a row: template build, create --workspace, secret set, exec and apply. */
#include <sys/prctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "cli/agent/preset.h"
#include "cli/agent/sign_in.h"
#include "cli/agent/template.h"
#include "cli/audit.h"
#include "cli/commands.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/print.h"
#include "cli/common/terminal.h"
#include "cli/setup.h"
#include "cli/workspace.h"
#include "crypto/primitives.h"
#include "image/stock.h"
#include "workspace/send.h"

/* Its value stands for the agent, the checkout and the user. */
#define TASK_LABEL "agent-task"

/* The secret that the sandbox's own variables were made for. */
#define SECRET_LABEL "agent-secret"

enum {
    MAX_SCRIPT_OUTPUT = 64 * KIB,
    MAX_FOLDER_IN_NAME = 24,
    SCRIPT_TIMEOUT_SECONDS = 600,
};

typedef struct {
    const Args *args;
    const char *agent;
    char *folder;
    char label[17];
    json_t *preset;
    json_t *request; /* for a new sandbox, from the options */
    json_t *policy;  /* what the options ask for */
    SignIn sign_in;
    json_t *env;
    char *id, *name;    /* the sandbox's */
    bool is_unfinished; /* it lacks its files, so a later run must not resume it */
    bool has_other_sign_in, has_started;
    Session session;
} Task;

static void task_free(Task *task) {
    free(task->folder);
    json_decref(task->preset);
    json_decref(task->request);
    json_decref(task->policy);
    sign_in_free(&task->sign_in);
    json_decref(task->env);
    free(task->id);
    free(task->name);
}

static int find_folder(Task *task, Error *err) {
    const char *given = args_get(task->args, "workspace") ?: task->args->operands.items[1] ?: ".";
    struct stat status;
    if (args_get(task->args, "workspace") && task->args->operands.count > 1)
        return fail(err, -EINVAL, "the folder is given twice; leave --workspace out");
    if (!(task->folder = realpath(given, NULL)) || stat(task->folder, &status) < 0 ||
        !S_ISDIR(status.st_mode))
        return fail(err, -ENOENT, "there is no folder \"%.200s\"; put the agent's own arguments after --",
                    given);
    _free_ char *identity = xasprintf("%s %s %s", task->agent, user_fingerprint(), task->folder);
    STR_COPY(task->label, str_from(sha256(str_from(identity)).hex));
    return 0;
}

/* Later values win: the preset's, the user's own that the preset passes on, the sign-in's, and --env. */
static void gather_variables(Task *task) {
    const json_t *passed = json_object_get(task->preset, "pass");
    task->env = json_object();
    json_object_update(task->env, json_object_get(task->preset, "env"));
    for (size_t i = 0; i < json_array_size(passed); i++) {
        const char *name = json_string_value(json_array_get(passed, i));
        if (getenv_nonempty(name))
            json_object_set_new(task->env, name, json_lossy(str_from(getenv(name))));
    }
    json_object_update(task->env, json_object_get(task->sign_in.way, "env"));
    json_object_update(task->env, json_object_get(task->request, "env"));
}

static const char *host_of(const json_t *rule) {
    return json_string_value(rule) ?: json_text(rule, "host");
}

/* With `by_host`, a rule is left out if the list has any for its host, which may be narrower on purpose. */
static void add_missing(json_t *policy, const char *key, const json_t *items, bool by_host) {
    json_object_update_missing_new(policy, json_pack("{s[]}", key));
    json_t *list = json_object_get(policy, key);
    size_t count = json_array_size(list);
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        bool is_there = false;
        for (size_t j = 0; j < count && !is_there; j++)
            is_there = by_host ? streq(host_of(item), host_of(json_array_get(list, j)))
                               : json_equal(item, json_array_get(list, j));
        if (!is_there)
            json_array_append(list, item);
    }
}

/* Takes the place of an earlier sign-in. If the policy has this one already, its rules are left as they are,
 * since the user may have narrowed them. */
static void add_sign_in(const Task *task, json_t *policy) {
    json_auto_t *secret = json_pack("[s*]", task->sign_in.secret);
    json_t *secrets = json_object_get(policy, "secrets");
    for (size_t i = json_array_size(secrets); i-- > 0;) {
        const char *name = json_string_value(json_array_get(secrets, i)) ?: "";
        if (task->sign_in.secret && streq(name, task->sign_in.secret))
            return;
        if (sign_in_is_personal(task->agent, name))
            json_array_remove(secrets, i);
    }
    add_missing(policy, "secrets", secret, false);
    add_missing(policy, "allow", json_object_get(task->sign_in.way, "allow"), true);
}

static int update_policy(const Task *task, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/policy", task->id);
    json_auto_t *before = NULL, *answer = NULL;
    const char *key;
    json_t *value;
    TRY(api_call("GET", path, NULL, &before, err));
    json_auto_t *policy = json_deep_copy(before);
    add_sign_in(task, policy);
    json_object_foreach(task->policy, key, value) {
        if (!json_is_array(value))
            json_object_set(policy, key, value);
        else if (json_array_size(value) > 0)
            add_missing(policy, key, value, false);
    }
    if (json_equal(policy, before))
        return 0;
    TRY(api_call("PUT", path, TAKE(policy), &answer, err));
    print_warnings(answer);
    return 0;
}

/* Leaves `task->id` NULL if there is none. Forks have the label too, but are resumed only by name. */
static int find_sandbox(Task *task, Error *err) {
    const char *name = args_get(task->args, "name");
    _free_ char *path = api_path("/v1/sandboxes?label=" TASK_LABEL "%3D{}&", task->label);
    json_auto_t *sandboxes = NULL;
    TRY(api_list(path, "sandboxes", &sandboxes, err));
    for (size_t i = json_array_size(sandboxes); i-- > 0 && !task->id;) {
        const json_t *each = json_array_get(sandboxes, i);
        const char *id = json_text(each, "id"), *its_name = json_text(each, "name");
        if (!streq(json_text(each, "state"), "removing") &&
            (name ? streq(name, its_name) || streq(name, id) : !*json_text(each, "parent"))) {
            task->id = xstrdup(id);
            task->name = xstrdup(*its_name ? its_name : id);
            task->has_other_sign_in =
                !streq(json_text(json_object_get(each, "labels"), SECRET_LABEL), task->sign_in.secret ?: "");
        }
    }
    return 0;
}

static char *default_name(const Task *task) {
    _free_ char *folder = str_dup(str_head(str_from(basename(task->folder)), MAX_FOLDER_IN_NAME));
    for (char *c = folder; *c; c++)
        *c = (char)(is_alnum(*c) ? to_lower(*c) : '-');
    return xasprintf("%s-%s-%.6s", task->agent, folder, task->label);
}

static int choose_template(Task *task, Error *err) {
    _free_ char *template = NULL;
    json_object_update_missing_new(task->request, json_pack("{ss}", "template", BASE_TEMPLATE));
    TRY(setup_missing_template(task->request, err));
    TRY(agent_template_ensure(task->agent, task->preset, json_text(task->request, "template"),
                              args_get(task->args, "rebuild"), &template, err));
    return json_object_set_new(task->request, "template", json_string(template));
}

/* The sign-in's secret is added later, by update_policy(): storing it may take the sandbox's help. */
static int create_sandbox(Task *task, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _workspace_upload_ WorkspaceUpload *upload = NULL;
    json_t *request = task->request, *policy = json_object_get(request, "policy");
    json_auto_t *packages = json_pack("[s]", "group:packages");
    TRY(choose_template(task, err));
    add_missing(policy, "allow", json_object_get(task->preset, "allow"), true);
    add_missing(policy, "allow", json_object_get(task->sign_in.way, "allow"), true);
    add_missing(policy, "allow", packages, true);
    task->name = args_get(task->args, "name") ? xstrdup(args_get(task->args, "name")) : default_name(task);
    json_object_set_new(request, "name", json_string(task->name));
    json_object_set(request, "env", task->env);
    json_object_update_missing_new(request, json_pack("{s{}}", "labels"));
    json_object_update_new(json_object_get(request, "labels"), json_pack("{ss, ss*}", TASK_LABEL, task->label,
                                                                         SECRET_LABEL, task->sign_in.secret));

    TRY(workspace_prepare(task->folder, NULL, request, &upload, err));
    TRY(client_connect(&client, err));
    TRY(sandbox_create(&client, json_incref(request), &task->id, err));
    task->is_unfinished = true;
    TRY(sandbox_fill(task->args, &upload, task->id, err));
    task->is_unfinished = false;
    return 0;
}

static bool is_among(const Option *options, const char *name) {
    while (options->name && !streq(options->name, name))
        options++;
    return options->name;
}

/* People repeat a whole command line, so options that only a new sandbox can take are no error. */
static void announce_resumption(const Task *task) {
    _buf_ Buf ignored = {};
    FOR_EACH_OF(name, task->args->names.items, task->args->names.count)
        if (streq(*name, "rebuild") || is_among(size_options, *name) ||
            (is_among(sandbox_options, *name) && !streq(*name, "name") && !streq(*name, "workspace")))
            buf_printf(&ignored, " --%s", *name);
    log_line(
        "resuming %s, without any edits that you have made since it began; `airlock rm %s` starts afresh",
        task->name, task->name);
    if (buf_len(&ignored) > 0)
        log_line("these options apply only to a new sandbox:%s", buf_cstr(&ignored));
}

/* The sandbox still has the variables of its first sign-in, which the agent might prefer. */
static void blank_other_sign_ins(Task *task) {
    const json_t *ways = json_object_get(task->preset, "sign_in"), *value;
    for (size_t i = 0; i < json_array_size(ways); i++) {
        const json_t *way = json_array_get(ways, i);
        const char *name;
        json_auto_t *blanks =
            json_pack("{ss, ss}", json_text(way, "variable"), "", json_text(way, "url_variable"), "");
        json_object_foreach(json_object_get(way, "env"), name, value)
            json_object_set_new(blanks, name, json_string(""));
        json_object_del(blanks, "");
        json_object_update_missing(task->env, blanks);
    }
}

/* Keeps stdout, and shows stderr as text. */
static int collect_output(void *output, int fd, Str bytes) {
    if (fd == STDOUT_FILENO) {
        buf_append(output, str_head(bytes, MAX_SCRIPT_OUTPUT - buf_len(output)));
        return 0;
    }
    for (Str line; str_next(&bytes, '\n', &line);)
        log_line("%.*s", STR_ARG(line));
    return 0;
}

/* Runs the shell script that `owner` has under `key`, if it has one, in the sandbox. */
static int run_script(const Task *task, const json_t *owner, const char *key, Buf *output, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    Session session = {.sandbox = task->id, .owns = true, .streams = {NULL, collect_output, output}};
    if (!*json_text(owner, key))
        return 0;
    TRY(client_connect(&client, err));
    int status =
        session_exec(&session, &client,
                     json_pack("{s[s, s, s], sO, si}", "argv", "/bin/sh", "-ec", json_text(owner, key), "env",
                               task->env, "timeout", SCRIPT_TIMEOUT_SECONDS),
                     err);
    fiber_group_stop(&session.helpers);
    return status <= 0 ? status
                       : fail(err, ERR_COMMAND_FAILED, "the preset's `%s` ended with status %d in %s", key,
                              status, task->name);
}

static int sign_in(Task *task, Error *err) {
    const SignIn *found = &task->sign_in;
    _buf_ Buf client = {}, unused = {};
    TRY(run_script(task, json_object_get(found->way, "oauth"), "client", &client, err));
    TRY(sign_in_store(found, buf_str(&client), err));
    TRY(update_policy(task, err));
    if (found->way)
        log_line("the sign-in \"%s\" stays outside the sandbox, in the secret %s%s%.16s",
                 json_text(found->way, "name"), found->secret, found->expires ? "; it lasts until UTC " : "",
                 found->expires ? timestamp_of(found->expires).text : "");
    TRY(run_script(task, task->preset, "prepare", &unused, err));
    return run_script(task, found->way, "prepare", &unused, err);
}

static bool is_on_terminal(void) {
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
}

/* With a terminal on stdin alone, as when the output is piped, the agent gets no input. */
static int run_agent(Task *task, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *argv = json_copy(json_object_get(task->preset, "command")), *arguments = NULL;
    bool on_terminal = is_on_terminal();
    TRY(text_list(&task->args->rest, "an argument", &arguments, err));
    json_array_extend(argv, arguments);
    if (on_terminal)
        json_object_update_missing_new(
            task->env,
            json_pack("{so, so*}", "TERM", json_sanitized(str_from(getenv("TERM") ?: "xterm")), "COLORTERM",
                      getenv("COLORTERM") ? json_sanitized(str_from(getenv("COLORTERM"))) : NULL));
    TRY(client_connect(&client, err));
    if (task->session.interrupted)
        return fail(err, -EINTR, "interrupted");

    log_line("starting %s in %s; to open a host that it is refused: airlock policy allow %s HOST",
             task->agent, task->name, task->name);
    task->has_started = true;
    task->session.sandbox = task->id;
    task->session.owns = true;
    task->session.passes_stdin = !isatty(STDIN_FILENO);
    json_t *request =
        json_pack("{sO, sO, sb}", "argv", argv, "env", task->env, "stdin", !isatty(STDIN_FILENO));
    return (on_terminal ? session_terminal : session_exec)(&task->session, &client, request, err);
}

static int work(void *argument, Error *err) {
    Task *task = argument;
    TRY(sign_in_choose(task->agent, task->preset, args_get(task->args, "sign-in"),
                       json_object_get(task->policy, "secrets"), &task->sign_in, err));
    gather_variables(task);
    TRY(find_sandbox(task, err));
    if (task->id)
        announce_resumption(task);
    else
        TRY(create_sandbox(task, err));
    if (task->has_other_sign_in)
        blank_other_sign_ins(task);
    TRY(sign_in(task, err));
    return run_agent(task, err);
}

/* Undoes what the agent may have left on, even through a pipe such as `| tee`, and drops what was typed for
 * it. The questions about its work do not rely on this. */
static void reclaim_terminal(void) {
    FILE *terminal = isatty(STDOUT_FILENO) ? stdout : isatty(STDERR_FILENO) ? stderr : NULL;
    if (terminal) {
        fputs("\030\033[0m\033(B\017\033[?25h\033[?1000;1002;1003;1004;1006;2004l\033[<u", terminal);
        fflush(terminal);
    }
    if (is_on_terminal())
        tcflush(STDIN_FILENO, TCIFLUSH);
}

/* The work of an agent that has failed is shown, but --apply leaves it where it is. */
static int finish(const Task *task, int status, Error *err) {
    reclaim_terminal();
    dup2(STDERR_FILENO, STDOUT_FILENO); /* stdout is the agent's alone, since a program may be parsing it */
    audit_summarize_refusals(task->id);
    int r = args_get(task->args, "apply") && status == 0 ? workspace_apply_to_source(task->name, err)
                                                         : workspace_review(task->name, err);
    if (r < 0 && status != 0)
        log_line("%s", err->message);
    return status ?: r;
}

static int agent(const Args *args, Error *err) {
    _cleanup_(task_free) Task task = {.args = args, .agent = args->operands.items[0]};
    _buf_ Buf text = {};
    prctl(PR_SET_DUMPABLE, 0);
    TRY(agent_preset_read(task.agent, &text, err));
    if (args_get(args, "show")) {
        print_lines(buf_str(&text));
        return 0;
    }
    int status = agent_preset_parse(buf_str(&text), &task.preset, err);
    if (status < 0)
        return fail_context(err, status, "the preset %s.yaml", task.agent);
    TRY(find_folder(&task, err));
    TRY(sandbox_request(args, &task.request, err));
    task.policy = json_deep_copy(json_object_get(task.request, "policy"));

    status = session_run_interruptible(&task.session, work, &task, err);
    if (task.is_unfinished)
        sandbox_discard(task.id);
    return status >= 0 && task.has_started && !task.session.interrupted ? finish(&task, status, err) : status;
}

const CliCommand agent_command = {
    .name = "agent",
    .operands = "AGENT [DIR] [-- ARGS...]",
    .summary =
        "Put claude, codex, gemini or an agent of your own on a checkout, and offer its work at the end",
    .example = "airlock agent claude --apply -- -p 'Fix the failing test'",
    .options = {(const Option[]){
                    {"apply", 0, NULL, "apply the agent's changes without asking, if it succeeds"},
                    {"sign-in", 0, "NAME", "key or subscription (default: the first that this machine has)"},
                    {"rebuild", 0, NULL, "install the agent again, to get its latest version"},
                    {"show", 0, NULL, "print the agent's preset, and do nothing else"},
                    {}},
                SANDBOX_OPTIONS, env_options},
    .run = agent,
};
