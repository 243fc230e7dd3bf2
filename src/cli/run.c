/* `airlock run`, `exec` and `shell`. `run` is create, copy in, exec, copy out and remove, in one command. */
#include "base/alloc.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/audit.h"
#include "cli/commands.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/session.h"
#include "cli/common/terminal.h"
#include "cli/copy.h"
#include "cli/setup.h"

static const Option exec_options[] = {
    {"interactive", 'i', NULL, "pass stdin to the command"},
    {"tty", 't', NULL, "run the command on a terminal; implies -i"},
    {"detach", 'd', NULL, "run the command in the background, and print its pid"},
    {"cwd", 0, "DIR", "the command's working folder (default: the user's home)"},
    {"timeout", 0, "DURATION", "kill the command and its descendants after this long, and exit with 124"},
    {},
};

typedef struct {
    const Args *args;
    bool on_terminal;
    Session session;
    json_t *command, *sandbox; /* the bodies of the requests */
    char *id;
    ApiClient lease;
    FiberGroup lease_holder;
} Job;

static void job_free(Job *job) {
    fiber_group_stop(&job->lease_holder);
    client_close(&job->lease);
    json_decref(job->command);
    json_decref(job->sandbox);
    free(job->id);
}

static int describe_command(const Args *args, const Strv *words, bool on_terminal, Job *job, Error *err) {
    bool detach = args_get(args, "detach");
    *job = (Job){
        .args = args,
        .on_terminal = on_terminal,
        .session = {.passes_stdin = args_get(args, "interactive") && !detach, .owns = !detach},
        .lease = API_CLIENT_CLOSED,
    };
    json_t *argv;
    TRY(text_list(words, "an argument", &argv, err));
    job->command = json_pack("{so, sb, sb}", "argv", argv, "stdin", args_get(args, "interactive") != NULL,
                             "detach", detach);
    TRY(option_to_text(args, "user", job->command, "user", err));
    TRY(option_to_text(args, "cwd", job->command, "cwd", err));
    TRY(option_to_pairs(args, "env", job->command, "env", err));
    if (on_terminal) {
        json_object_update_missing_new(job->command, json_pack("{s{}, s{}}", "env", "terminal"));
        json_object_update_missing_new(
            json_object_get(job->command, "env"),
            json_pack("{so}", "TERM", json_sanitized(str_from(getenv("TERM") ?: "xterm"))));
    }

    usec_t timeout = 0;
    if (args_get(args, "timeout"))
        TRY(parse_duration(str_from(args_get(args, "timeout")), &timeout, err));
    return json_object_set_new(job->command, "timeout", json_real((double)timeout / SEC));
}

static int execute(void *argument, Error *err) {
    Job *job = argument;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(client_connect(&client, err));
    if (job->session.interrupted)
        return fail(err, -EINTR, "interrupted");
    if (job->session.owns)
        return (job->on_terminal ? session_terminal : session_exec)(&job->session, &client,
                                                                    TAKE(job->command), err);

    _free_ char *path = api_path("/v1/sandboxes/{}/exec", job->session.sandbox);
    json_auto_t *started = NULL;
    TRY(client_send_json(&client, "POST", path, TAKE(job->command), err));
    TRY(client_read_line(&client, &started, err));
    printf("%d\n", (int)json_integer_value(json_object_get(started, "pid")));
    return 0;
}

static int exec_words(const Args *args, const Strv *words, bool on_terminal, Error *err) {
    _cleanup_(job_free) Job job;
    TRY(describe_command(args, words, on_terminal, &job, err));
    job.session.sandbox = args->operands.items[0];
    return session_run_interruptible(&job.session, execute, &job, err);
}

static int exec(const Args *args, Error *err) {
    return exec_words(args, &args->rest, args_get(args, "tty"), err);
}

static int shell(const Args *args, Error *err) {
    _strv_ Strv words = {};
    STRV_ADD(&words, "sh", "-c", "exec \"$SHELL\" -l");
    return exec_words(args, &words, true, err);
}

const CliCommand shell_command = {
    .name = "shell",
    .operands = "ID",
    .summary = "Open a login shell in a sandbox",
    .example = "airlock shell work --user root",
    .options = {user_options, env_options},
    .run = shell,
};

const CliCommand exec_command = {
    .name = "exec",
    .operands = "ID -- CMD...",
    .summary = "Run a command in a sandbox, and exit with its status",
    .example = "airlock exec work --timeout 5m -- sh -c 'cd app && npm test'",
    .options = {exec_options, user_options, env_options},
    .run = exec,
};

static bool keeps_sandbox(const Args *args) {
    return args_get(args, "keep") || args_get(args, "detach");
}

static void hold_lease(void *argument) {
    Job *job = argument;
    sandbox_hold_lease(&job->lease, job->id);
}

static int create_and_execute(void *argument, Error *err) {
    Job *job = argument;
    bool keep = keeps_sandbox(job->args);
    json_object_set_new(job->sandbox, "leased", json_boolean(!keep));
    TRY(client_connect(&job->lease, err));
    TRY(sandbox_create(&job->lease, TAKE(job->sandbox), &job->id, err));
    job->session.sandbox = job->id;
    if (keep)
        log_line("keeping the sandbox %s", job->id);
    else
        fiber_spawn(&job->lease_holder, hold_lease, job);
    TRY(copy_options_in(job->args, job->id, err));
    return execute(job, err);
}

static int collect_results(void *argument, Error *err) {
    const Job *job = argument;
    return copy_options_out(job->args, job->id, err);
}

static int run(const Args *args, Error *err) {
    _cleanup_(job_free) Job job;
    TRY(describe_command(args, &args->rest, args_get(args, "tty"), &job, err));
    TRY(sandbox_request(args, &job.sandbox, err));
    TRY(setup_missing_template(job.sandbox, err));
    int status = session_run_interruptible(&job.session, create_and_execute, &job, err);

    /* Copy --out however the command ended. If both fail, the exit status is the command's. */
    Error why;
    int collected = job.id && args_get(args, "out")
                        ? session_run_interruptible(&(Session){}, collect_results, &job, &why)
                        : 0;
    if (collected < 0 && status != 0)
        log_line("%s", why.message);
    if (collected != 0 && status == 0)
        status = collected < 0 ? fail(err, collected, "%s", why.message) : collected;
    if (job.id && status >= 0 && !args_get(args, "detach"))
        audit_summarize_refusals(job.id);
    if (job.id && !keeps_sandbox(args))
        sandbox_discard(job.id);
    return status;
}

const CliCommand run_command = {
    .name = "run",
    .operands = "-- CMD...",
    .summary = "Run a command in a new sandbox, then remove the sandbox",
    .example =
        "airlock run --allow github.com --secret GITHUB_TOKEN -- git clone https://github.com/acme/private",
    .options = {SANDBOX_OPTIONS, env_options, exec_options, user_options,
                (const Option[]){
                    {"keep", 0, NULL, "leave the sandbox running afterwards"},
                    {"out", 0, "GUEST:HOST",
                     "copy a file or folder out at the end, even if the command fails; repeatable"},
                    {}}},
    .run = run,
};
