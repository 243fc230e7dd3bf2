/* The tools that run commands, in the foreground or as background jobs. */
#include <inttypes.h>
#include <limits.h>

#include "api/mcp/tools.h"

#define DEFAULT_TIMEOUT (2 * MINUTE)

enum {
    MAX_TIMEOUT_SECONDS = 3600,
    MAX_COMMAND = 100 * KIB, /* Linux takes 128 KiB in one argument */
    OUTPUT_HEAD = 8 * KIB,
    OUTPUT_TAIL = 24 * KIB,
};

/* Models write for bash, which a template may lack. One pipe keeps the two streams in their true order. */
#define SHELL_WRAPPER "exec 2>&1; command -v bash >/dev/null && exec bash -c -- \"$1\"; exec sh -c -- \"$1\""

static int report_exit(const CommandEvent *exit, Buf *out, Error *err) {
    if (exit->timed_out)
        return fail(
            err, -ETIMEDOUT,
            "exit status %d: it ran into its timeout and was killed; give a longer \"timeout\", or set "
            "\"background\"",
            exit->status);
    if (exit->out_of_memory)
        return fail(err, ERR_COMMAND_FAILED,
                    "exit status %d: it ran out of memory; use less, or ask for a sandbox with more --memory",
                    exit->status);
    if (exit->out_of_processes)
        return fail(err, -EAGAIN, "exit status %d: it ran out of processes; start fewer at once",
                    exit->status);
    if (exit->signal)
        return fail(err, ERR_COMMAND_FAILED, "exit status %d: signal %d ended it", exit->status,
                    exit->signal);
    if (exit->status)
        return fail(err, ERR_COMMAND_FAILED, "exit status %d", exit->status);
    text_note(out, "exit status 0");
    return 0;
}

/* Leaves the last event in `event`. */
static int collect_output(Command *command, Excerpt *output, Excerpt *progress, CommandEvent *event,
                          Error *err) {
    while (TRY(command_next(command, event, err))) {
        excerpt_add(output, event->data);
        if (progress)
            excerpt_add(progress, event->data);
    }
    return 0;
}

static int report(Command *command, Excerpt *progress, Buf *out, Error *err) {
    _excerpt_ Excerpt output = {.head_limit = OUTPUT_HEAD, .tail_limit = OUTPUT_TAIL};
    CommandEvent last;
    uint64_t start = command->offset;
    int r = collect_output(command, &output, progress, &last, err);
    uint64_t missed = command->offset - start - output.total;
    if (r >= 0 && missed > 0)
        text_note(out, "%" PRIu64 " bytes of its output are no longer kept", missed);
    excerpt_write(&output, out);
    TRY(r);
    if (last.kind == COMMAND_EXITED)
        return report_exit(&last, out, err);
    text_note(out, "running as job %" PRIu64 "; for what it writes next, call check_job with offset %" PRIu64,
              command->pid, last.offset);
    return 0;
}

static int report_so_far(Command *command, Buf *out, Error *err) {
    command_expect_end(command);
    return report(command, NULL, out, err);
}

static int run_command(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    bool in_background = argument_flag(arguments, "background");
    _strv_ Strv argv = {};
    _command_ Command command = {};
    STRV_ADD(&argv, "sh", "-c", SHELL_WRAPPER, "sh", json_text(arguments, "command"));
    const CommandSpec spec = {
        .argv = argv,
        .cwd = json_text(arguments, "cwd"),
        .timeout = argument_number(arguments, "timeout") * SEC
                       ?: in_background ? 0
                                        : DEFAULT_TIMEOUT,
        .flags = in_background ? 0 : FLAG_OWN | FLAG_FOLLOW,
    };
    TRY(guest_start_command(target->guest, &spec, &command, err));
    return in_background ? report_so_far(&command, out, err) : report(&command, target->progress, out, err);
}

const McpTool run_command_tool = {
    .name = "run_command",
    .description =
        "Run a shell command in the sandbox, and get its output and exit status. Each call is a new bash (or "
        "sh, where there is no bash) with an empty stdin, so `cd` and variables do not carry over. stdout "
        "and stderr come as one text; of more than 32 KiB you get the first 8 and the last 24. If a network "
        "request fails, list_refusals says whether the policy refused it.",
    .parameters =
        (const Parameter[]){
            {"command", PARAMETER_STRING, "The command line or script", 1, MAX_COMMAND, .is_required = true},
            {"cwd", PARAMETER_STRING, "The folder to run it in. Default: the user's home", 0, PATH_MAX - 1},
            {"timeout", PARAMETER_INTEGER,
             "Seconds after which it is killed, with all that it started. Default: 120, or none in the "
             "background",
             1, MAX_TIMEOUT_SECONDS},
            {"background", PARAMETER_BOOLEAN,
             "Return at once with a job's number, for a server or a long build. check_job gives its output, "
             "and the command `kill -- -JOB` ends it"},
            {}},
    .traits = TOOL_WAKES | TOOL_DESTROYS | TOOL_REACHES_OUT,
    .call = run_command,
};

static int check_job(const McpTarget *target, const json_t *arguments, Buf *out, Error *err) {
    _command_ Command command = {};
    uint64_t job = argument_number(arguments, "job");
    TRY(guest_attach(guest_channel(target->guest), job, argument_number(arguments, "offset"), 0, &command,
                     err));
    int r = report_so_far(&command, out, err);
    return r == -ESRCH
               ? fail(err, r, "there is no job %" PRIu64 "; give a number that run_command returned", job)
               : r;
}

const McpTool check_job_tool = {
    .name = "check_job",
    .description =
        "Get the output of a background job so far, and its exit status if it has ended. It does not "
        "wait. The last 2 MiB are kept, and are cut as run_command's output is.",
    .parameters = (const Parameter[]){{"job", PARAMETER_INTEGER, "The number that run_command returned", 1,
                                       INT32_MAX, .is_required = true},
                                      {"offset", PARAMETER_INTEGER,
                                       "Bytes of output to skip, as the last answer gave", 0, 1LL << 48},
                                      {}},
    .traits = TOOL_WAKES | TOOL_READS_ONLY,
    .call = check_job,
};
