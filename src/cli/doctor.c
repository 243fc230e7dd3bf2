/* `airlock doctor`. The checks are in setup/doctor.c and setup/self_test.c. */
#include "setup/doctor.h"

#include <unistd.h>

#include "async/subprocess.h"
#include "base/home.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "config/config.h"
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

static bool has_store(void) {
    _buf_ Buf text = {};
    _config_ Config config = {};
    return chdir(home_path()) == 0 && config_read(&text, NULL) == 0 &&
           config_parse(buf_str(&text), &config, NULL) == 0 && config.store.location;
}

/* Only the server can say whether its own variables and files give it access, so this starts one if need be.
 * Returns 1 for a problem. */
static int check_store(json_t *rows) {
    json_auto_t *reply = NULL;
    Error note = {"only root can check it"};
    int r = geteuid() == 0 ? api_call("POST", "/v1/store/check", NULL, &reply, &note) : 0;
    if (reply)
        error_format(&note, "%s: an object was written, read and deleted", json_text(reply, "store"));
    json_array_append_new(rows, json_pack("{ss, ss, ss}", "check", "store", "result",
                                          r < 0 ? "problem" : "ok", "detail", note.message));
    return r < 0;
}

static int doctor(const Args *args, Error *err) {
    if (args_get(args, "self-test"))
        return self_test(args, err);

    /* The checks change the working folder. */
    _free_ char *home = realpath(home_path(), NULL);
    if (home)
        setenv("AIRLOCK_HOME", home, 1);
    const ServerStatus server = ask_server();
    json_auto_t *rows = NULL;
    int status = doctor_run(&server, &rows);
    if (has_store())
        status |= check_store(rows);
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
