#include "base/alloc.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/sandboxes.h"
#include "cli/session.h"

static const Option exec_options[] = {
    {"interactive", 'i', NULL, "pass stdin to the command"},
    {"user", 'u', "USER", "run it as this user (default: the template's)"},
    {"cwd", 0, "DIR", "run it in this folder (default: the user's home)"},
    {"timeout", 0, "T", "kill it and all it started after this long, and exit with 124"},
    {},
};

typedef struct {
    const Args *args;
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

static int describe_command(const Args *args, Job *job, Error *err) {
    *job = (Job){
        .args = args, .session.passes_stdin = args_get(args, "interactive"), .lease = API_CLIENT_CLOSED};
    json_t *argv;
    TRY(text_list(&args->rest, "an argument", &argv, err));
    job->command = json_pack("{so, sb}", "argv", argv, "stdin", job->session.passes_stdin);
    TRY(option_to_text(args, "user", job->command, "user", err));
    TRY(option_to_text(args, "cwd", job->command, "cwd", err));
    TRY(option_to_pairs(args, "env", job->command, "env", err));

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
    return session_exec(&job->session, &client, TAKE(job->command), err);
}

static int exec(const Args *args, Error *err) {
    _cleanup_(job_free) Job job;
    TRY(describe_command(args, &job, err));
    job.session.sandbox = args->operands.items[0];
    return session_guard(&job.session, execute, &job, err);
}

const CliCommand exec_command = {
    .name = "exec",
    .operands = "ID -- CMD...",
    .summary = "Run a command in a sandbox, and exit with its status",
    .example = "airlock exec work --timeout 5m -- sh -c 'cd app && npm test'",
    .options = {exec_options, env_options},
    .run = exec,
};

/* The server removes a leased sandbox when this connection closes, so even SIGKILL leaves nothing. */
static void hold_lease(void *argument) {
    Job *job = argument;
    _free_ char *path = api_path("/v1/sandboxes/{}/lease", job->id);
    Error err;
    while (conn_wait_hangup(&job->lease.conn) == 0 && client_reconnect(&job->lease, &err) == 0)
        client_call(&job->lease, "POST", path, NULL, NULL, &err);
}

static int create_and_execute(void *argument, Error *err) {
    Job *job = argument;
    bool keep = args_get(job->args, "keep");
    json_object_set_new(job->sandbox, "leased", json_boolean(!keep));
    TRY(client_connect(&job->lease, err));
    TRY(sandbox_create(&job->lease, TAKE(job->sandbox), &job->id, err));
    job->session.sandbox = job->id;
    if (keep)
        log_line("keeping the sandbox %s", job->id);
    else
        fiber_spawn(&job->lease_holder, hold_lease, job);
    return execute(job, err);
}

/* Dropping the lease would do, but this way it is gone by the time we exit. */
static void remove_sandbox(const Job *job) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}", job->id);
    Error err;
    if (client_connect_existing(&client, &err) == 0 &&
        client_call(&client, "DELETE", path, NULL, NULL, &err) == -EREMOTEIO)
        log_line("warning: %s", err.message);
}

static int run(const Args *args, Error *err) {
    _cleanup_(job_free) Job job;
    TRY(describe_command(args, &job, err));
    TRY(sandbox_request(args, &job.sandbox, err));
    int status = session_guard(&job.session, create_and_execute, &job, err);
    if (job.id && !args_get(args, "keep"))
        remove_sandbox(&job);
    return status;
}

const CliCommand run_command = {
    .name = "run",
    .operands = "-- CMD...",
    .summary = "Run a command in a fresh sandbox, which is then removed",
    .example =
        "airlock run --allow github.com --secret GITHUB_TOKEN -- git clone https://github.com/acme/private",
    .options = {sandbox_options, env_options, exec_options,
                (const Option[]){{"keep", 0, NULL, "leave the sandbox running afterwards"}, {}}},
    .run = run,
};
