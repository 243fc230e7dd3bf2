/* `airlock control`, `airlock node ...` and `airlock move`. */
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/home.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "config/membership.h"
#include "protocol/node_lease.h"

/* The control server is a program of its own, beside this one, so that nothing else has to load libpq. */
static int control(const Args *args, Error *err) {
    _free_ char *self = realpath("/proc/self/exe", NULL),
                *program = xasprintf("%s/airlock-control", self ? dirname(self) : "");
    const char *home = args_get(args, "import");
    const char *listen = args_get(args, "listen"), *advertise = args_get(args, "advertise");
    if (home && (listen || advertise))
        return fail(err, -EINVAL, "--import does its work and exits; leave --%s out",
                    listen ? "listen" : "advertise");
    execv(program, (char *const *)(home ? ARGV(program, "import", home)
                                        : ARGV(program, "serve", listen ?: "", advertise ?: "")));
    return fail(err, -ENOENT, "cannot run %s: %s; install Airlock again", program, strerror(errno));
}

const CliCommand control_command = {
    .name = "control",
    .operands = "",
    .summary = "Run a control server of a fleet in the foreground",
    .example = "airlock control --listen 0.0.0.0:7447",
    .options = {(const Option[]){
        {"listen", 0, "ADDR", "the address and port for clients and nodes; uses TLS beyond loopback"},
        {"advertise", 0, "ADDR", "the host and port at which the fleet's other machines reach this one"},
        {"import", 0, "HOME", "instead, move a single machine's home into the fleet, with all that it has"},
        {}}},
    .run = control,
    .without_fibers = true,
};

static int make_token(const Args *args, Error *err) {
    json_auto_t *request = json_object(), *token = NULL;
    TRY(option_to_text(args, "ttl", request, "ttl", err));
    TRY(api_call("POST", "/v1/join-tokens", TAKE(request), &token, err));
    puts(json_text(token, "token"));
    return 0;
}

static int list(const Args *args, Error *err) {
    json_auto_t *nodes = NULL;
    TRY(api_list("/v1/nodes?", "nodes", &nodes, err));
    for (size_t i = 0; i < json_array_size(nodes) && !args_get(args, "json"); i++) {
        json_t *node = json_array_get(nodes, i);
        uint64_t memory = json_u64(node, "memory");
        json_object_set_new(
            node, "room",
            readable_size((json_int_t)(memory - MIN(memory, json_u64(node, "promised_memory")))));
        json_object_set_new(node, "disk", readable_size((json_int_t)json_u64(node, "free_disk")));
    }
    print_list(args, nodes, ARGV("name", "state", "sandboxes", "room", "disk", "vmm", "version", "address"));
    return 0;
}

/* It asks no server, so that a probe costs little and never starts one. */
static int check_ready(const Args *args, Error *err) {
    TRY(require_root("`airlock node ready`", err));
    if (chdir(home_path()) < 0 || !home_is_node())
        return fail(err, -ENOENT, "%s is not a node's home; run this on a node that has joined a fleet",
                    home_path());
    const NodeLease lease = node_lease_read();
    return node_lease_holds(&lease) && !lease.has_left
               ? 0
               : fail(err, ERR_UNAVAILABLE,
                      "the node holds no lease; check that it can reach a control server");
}

static int drain(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/nodes/{}/drain", args->operands.items[0]);
    TRY(client_connect(&client, err));
    TRY(client_send_json(&client, "POST", path, json_object(), err));
    for (;;) {
        json_auto_t *event = NULL;
        if (!TRY(client_read_line(&client, &event, err)))
            return client_connection_lost(-ECONNRESET, err);
        TRY(client_check_event(event, err));
        if (streq(json_text(event, "event"), "drained"))
            return 0;
        _free_ char *line =
            json_object_get(event, "node")
                ? xasprintf("%s moved to %s\n", json_text(event, "sandbox"), json_text(event, "node"))
                : xasprintf("%s is suspended: %s\n", json_text(event, "sandbox"), json_text(event, "reason"));
        if (args_get(args, "json"))
            print_json_line(event);
        else
            print_lines(str_from(line));
        fflush(stdout);
    }
}

static int undrain(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/nodes/{}/undrain", args->operands.items[0]);
    return api_call("POST", path, json_object(), NULL, err);
}

static int remove_nodes(const Args *args, Error *err) {
    return api_delete_each(args_get(args, "force") ? "/v1/nodes/{}?force=true" : "/v1/nodes/{}",
                           &args->operands, err);
}

static int move(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/move", args->operands.items[0]);
    json_auto_t *sandbox = NULL;
    json_t *node = args->operands.count > 1 ? json_sanitized(str_from(args->operands.items[1])) : NULL;
    TRY(api_call("POST", path, json_pack("{so*}", "node", node), &sandbox, err));
    if (args_get(args, "json"))
        print_json(sandbox);
    else if (json_is_string(json_object_get(sandbox, "node")))
        puts(json_text(sandbox, "node"));
    return 0;
}

const CliCommand node_commands[] = {
    {
        .name = "node token",
        .operands = "",
        .summary = "Print a token with which nodes can join the fleet",
        .example = "airlock node token --ttl 1h",
        .options = {(const Option[]){{"ttl", 0, "TIME", "how long it serves (default: 24h)"}, {}}},
        .run = make_token,
    },
    {
        .name = "node ls",
        .operands = "",
        .summary = "List the fleet's nodes, with their health and their room",
        .example = "airlock node ls --json",
        .options = {json_options},
        .run = list,
    },
    {
        .name = "node ready",
        .operands = "",
        .summary = "On a node, succeed only if it holds its lease",
        .example = "sudo airlock node ready",
        .run = check_ready,
    },
    {
        .name = "node drain",
        .operands = "NAME",
        .summary = "Move every sandbox off a node, and place none there",
        .example = "airlock node drain n1",
        .options = {json_options},
        .run = drain,
    },
    {
        .name = "node undrain",
        .operands = "NAME",
        .summary = "Let a node take sandboxes again",
        .example = "airlock node undrain n1",
        .run = undrain,
    },
    {
        .name = "node rm",
        .operands = "NAME...",
        .summary = "Remove nodes that are empty or lost from the fleet",
        .example = "airlock node rm n1",
        .options = {(const Option[]){
            {"force", 0, NULL, "shut it out even if it has sandboxes, and revoke every join token"}, {}}},
        .run = remove_nodes,
    },
    {
        .name = "move",
        .operands = "ID [NODE]",
        .summary = "Move a sandbox to another node, with its processes",
        .example = "airlock move work n2",
        .options = {json_options},
        .run = move,
    },
    {},
};
