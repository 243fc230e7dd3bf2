/* `airlock ps`, `logs` and `kill`: commands that were started in a sandbox earlier. */
#include <signal.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/common/session.h"

static int list(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}/processes", args->operands.items[0]);
    json_auto_t *reply = NULL;
    TRY(client_connect(&client, err));
    TRY(client_call(&client, "GET", path, NULL, &reply, err));
    print_list(args, json_object_get(reply, "processes"),
               ARGV("pid", "state", "status", "user", "started", "argv"));
    return 0;
}

const CliCommand ps_command = {
    .name = "ps",
    .operands = "ID",
    .summary = "List a sandbox's running commands, and detached ones that have ended",
    .example = "airlock ps work",
    .options = {json_options},
    .run = list,
};

static int logs(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    Session session = {.sandbox = args->operands.items[0], .follows = args_get(args, "follow")};
    if (str_to_u64(str_from(args_get(args, "offset") ?: "0"), INT64_MAX, &session.offset) < 0)
        return fail(err, -EINVAL, "that offset is not a number; give a count of bytes");
    STR_COPY(session.pid, str_from(args->operands.items[1]));
    TRY(client_connect(&client, err));
    TRY(session_watch(&session, &client, err));
    return 0;
}

const CliCommand logs_command = {
    .name = "logs",
    .operands = "ID PID",
    .summary = "Print a command's output",
    .example = "airlock logs work 81 --follow",
    .options = {(const Option[]){
        {"follow", 'f', NULL, "keep printing output until the command ends"},
        {"offset", 0, "N", "skip the first N bytes"},
        {},
    }},
    .run = logs,
};

static int parse_signal(const char *text, Error *err) {
    uint64_t number;
    if (str_to_u64(str_from(text), NSIG, &number) == 0)
        return (int)number;
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int signal = 1; signal < NSIG; signal++)
        if (sigabbrev_np(signal) && strcasecmp(sigabbrev_np(signal), name) == 0)
            return signal;
    return fail(err, -EINVAL, "there is no signal \"%.50s\"; give a number, or a name like TERM", text);
}

static int send_signal(const Args *args, Error *err) {
    int signal = TRY(parse_signal(args_get(args, "signal") ?: "KILL", err));
    _free_ char *path =
        api_path("/v1/sandboxes/{}/processes/{}/signal", args->operands.items[0], args->operands.items[1]);
    return api_call("POST", path, json_pack("{si}", "signal", signal), NULL, err);
}

const CliCommand kill_command = {
    .name = "kill",
    .operands = "ID PID",
    .summary = "Kill a command and its descendants, or send it a signal",
    .example = "airlock kill work 81 --signal TERM",
    .options = {(const Option[]){
        {"signal", 's', "SIGNAL", "send this signal to the command's process group, instead of killing it"},
        {}}},
    .run = send_signal,
};
