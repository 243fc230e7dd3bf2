/* `airlock doctor`. The checks are in setup/doctor.c and setup/self_test.c. */
#include "setup/doctor.h"

#include <inttypes.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/home.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "config/config.h"
#include "setup/self_test.h"
#include "base/alloc.h"
#include "config/membership.h"
#include "protocol/node_lease.h"
#include "client/autostart.h"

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

static void add_row(json_t *rows, const char *check, const char *result, const char *detail) {
    json_array_append_new(rows, json_pack("{ss, ss, ss}", "check", check, "result", result, "detail", detail));
}

/* Only the server can say whether its own variables and files give it access, so this starts one if need be.
 * Returns 1 for a problem. */
static int check_store(json_t *rows, bool is_operator) {
    json_auto_t *reply = NULL;
    Error note = {"only root can check it"};
    int r = is_operator ? api_call("POST", "/v1/store/check", NULL, &reply, &note) : 0;
    if (reply)
        error_format(&note, "%s: an object was written, read and deleted", json_text(reply, "store"));
    add_row(rows, "store", r < 0 ? "problem" : "ok", note.message);
    return r < 0;
}

static int check_node(const json_t *node, json_t *rows) {
    const char *state = json_text(node, "state");
    uint64_t memory = json_u64(node, "memory");
    bool is_lost = streq(state, "lost"), is_silent = streq(state, "late") || streq(state, "joining");
    _free_ char *check = xasprintf("node %s", json_text(node, "name")),
                *detail = is_lost || is_silent
                              ? xasprintf("it is %s, and is not renewing its lease; run `airlock doctor` on it", state)
                              : xasprintf("it is %s, with room for %" PRIu64 " MiB more", state,
                                          (memory - MIN(memory, json_u64(node, "promised_memory"))) / MIB);
    add_row(rows, check, is_lost ? "problem" : is_silent ? "warning" : "ok", detail);
    return is_lost;
}

/* A control server runs no guests, so it has only its fleet to check. */
static int check_fleet(json_t *rows) {
    json_auto_t *nodes = NULL;
    Error note = {"the control server and its database answer"};
    int r = api_list("/v1/nodes?", "nodes", &nodes, &note), status = json_array_size(nodes) == 0;
    add_row(rows, "server", r < 0 ? "problem" : "ok", note.message);
    if (r < 0)
        return 1;
    if (status)
        add_row(rows, "nodes", "problem", "the fleet has none; join one with a token from `airlock node token`");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        status |= check_node(json_array_get(nodes, i), rows);
    return status | check_store(rows, true);
}

static int check_lease(json_t *rows) {
    const NodeLease lease = node_lease_read();
    bool holds = node_lease_holds(&lease);
    add_row(rows, "fleet", holds ? "ok" : "problem",
            holds ? "this node holds its lease" : "this node holds no lease, so its guests are paused; its log says why");
    return !holds;
}

static int check_host(const Config *config, json_t **rows) {
    const ServerStatus server = ask_server();
    int status = doctor_run(&server, rows);
    bool is_node = geteuid() == 0 && home_is_node();
    json_decref(server.recovery);
    status |= is_node ? check_lease(*rows) : 0;
    return status | (config->store.location || is_node ? check_store(*rows, geteuid() == 0) : 0);
}

static int doctor(const Args *args, Error *err) {
    if (args_get(args, "self-test"))
        return self_test(args, err);

    /* The checks change the working folder. */
    _free_ char *home = realpath(home_path(), NULL);
    if (home)
        setenv("AIRLOCK_HOME", home, 1);
    _config_ Config config = {};
    json_auto_t *rows = NULL;
    config_peek(&config);
    int status = config.database ? check_fleet(rows = json_array()) : check_host(&config, &rows);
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
