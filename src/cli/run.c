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
#include "cli/workspace.h"

static const Option exec_options[] = {
    {"interactive", 'i', NULL, "pass stdin to the command"},
    {"tty", 't', NULL, "run the command on a terminal; implies -i"},
    {"detach", 'd', NULL, "run the command in the background, and print its pid"},
    {"cwd", 0, "DIR", "the command's working folder (default: the workspace, or the user's home)"},
    {"timeout", 0, "DURATION", "kill the command and its descendants after this long, and exit with 124"},
    {},
};

typedef struct {
    const Args *args;
    bool on_terminal;
    Session session;
    json_t *command, *sandbox; /* the bodies of the requests */
    char *id;
    bool is_filled; /* with its workspace and the files of --copy */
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
    _workspace_upload_ WorkspaceUpload *workspace = NULL;
    json_object_set_new(job->sandbox, "leased", json_boolean(!keep && !args_get(job->args, "apply")));
    TRY(workspace_from_options(job->args, job->sandbox, &workspace, err));
    TRY(client_connect(&job->lease, err));
    TRY(sandbox_create(&job->lease, TAKE(job->sandbox), &job->id, err));
    job->session.sandbox = job->id;
    if (keep)
        log_line("keeping the sandbox %s", job->id);
    else if (!args_get(job->args, "apply"))
        fiber_spawn(&job->lease_holder, hold_lease, job);
    TRY(sandbox_fill(job->args, &workspace, job->id, err));
    job->is_filled = true;
    return execute(job, err);
}

static int collect_results(void *argument, Error *err) {
    const Job *job = argument;
    return copy_options_out(job->args, job->id, err);
}

/* Returns the exit status, which is 0 only if the checkout has all of the work. The sandbox is kept
 * otherwise. */
static int apply_changes(const Job *job, int status, Error *err) {
    if (status == 0)
        status = workspace_apply_to_source(job->id, err);
    if (status != 0)
        log_line("keeping the sandbox %s, as not all of its changes were applied", job->id);
    return status;
}

static int run(const Args *args, Error *err) {
    _cleanup_(job_free) Job job;
    TRY(describe_command(args, &args->rest, args_get(args, "tty"), &job, err));
    if (args_get(args, "apply") && (!args_get(args, "workspace") || args_get(args, "detach")))
        return fail(err, -EINVAL, "--apply needs --workspace, and cannot be combined with --detach");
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
    bool applies = job.is_filled && args_get(args, "apply");
    if (applies)
        status = apply_changes(&job, status, err);
    if (job.id && !keeps_sandbox(args) && (!applies || status == 0))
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
                    {"apply", 0, NULL,
                     "if the command succeeds, apply its changes to the folder of --workspace"},
                    {"out", 0, "GUEST:HOST",
                     "copy a file or folder out at the end, even if the command fails; repeatable"},
                    {}}},
    .run = run,
};
