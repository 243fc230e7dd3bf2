/* `airlock doctor`. The checks are in setup/doctor.c and setup/self_test.c. */
#include "setup/doctor.h"

#include <unistd.h>

#include "async/subprocess.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "setup/self_test.h"

static ServerStatus ask_server(void) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    ServerStatus status = {};
    status.connection = client_connect_existing(&client, &status.error);
    if (status.connection >= 0 && geteuid() == 0)
        client_call(&client, "GET", "/v1/recovery", NULL, &status.recovery, &status.error);
    return status;
}

static int self_test(const Args *args, Error *err) {
    json_auto_t *rows = NULL;
    int status = TRY(self_test_run(&rows, err));
    print_list(args, rows, ARGV("check", "result", "ms", "detail"));
    return status;
}

static int doctor(const Args *args, Error *err) {
    if (args_get(args, "self-test"))
        return self_test(args, err);
    const ServerStatus server = ask_server();
    json_auto_t *rows = NULL;
    int status = doctor_run(&server, &rows);
    json_decref(server.recovery);
    print_list(args, rows, ARGV("check", "result", "detail"));
    return status;
}

static const Option doctor_options[] = {
    {"self-test", 0, NULL, "run a sandbox in a throwaway home, and print a report that is safe to share"},
    {}};

const CliCommand doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Check this host, show which VMM it would use, and say how to fix each problem",
    .example = "sudo airlock doctor",
    .options = {doctor_options, json_options},
    .run = doctor,
};
