/* /metrics, in Prometheus's text format. */
#include <inttypes.h>

#include "api/v1/v1.h"
#include "service/fleet.h"
#include "service/host.h"

static void declare_metric(Buf *out, const char *name, const char *type, const char *help) {
    buf_printf(out, "# HELP airlock_%s %s\n# TYPE airlock_%s %s\n", name, help, name, type);
}

static const struct {
    const char *key, *name, *type, *help;
} usage_metrics[] = {
    {"cpu_seconds", "sandbox_cpu_seconds_total", "counter", "CPU time that a sandbox's VMM has used."},
    {"memory_bytes", "sandbox_memory_bytes", "gauge", "Memory that a sandbox does not share with others."},
    {"disk_bytes", "sandbox_disk_bytes", "gauge", "Host disk space that a sandbox's disk takes."},
    {"saved_bytes", "sandbox_saved_bytes", "gauge",
     "Host disk space that a sandbox's checkpoints and suspended state take."},
    {"sent_bytes", "sandbox_sent_bytes_total", "counter", "Bytes that a sandbox has sent to its gateway."},
    {"received_bytes", "sandbox_received_bytes_total", "counter",
     "Bytes that a sandbox has received from its gateway."},
};

/* Prometheus wants all the lines of one metric together. */
typedef struct {
    Buf of[COUNT(usage_metrics)];
} UsageLines;

static void usage_lines_free(UsageLines *lines) {
    FOR_EACH(text, lines->of)
        buf_free(text);
}

/* Ids and tenants' names hold nothing that a label would have to escape. */
static void add_usage(void *context, const SandboxInfo *sandbox, const json_t *usage) {
    UsageLines *lines = context;
    for (size_t i = 0; i < COUNT(usage_metrics); i++)
        buf_printf(&lines->of[i], "airlock_%s{sandbox=\"%s\",tenant=\"%s\"} %.15g\n", usage_metrics[i].name,
                   sandbox->id, sandbox->tenant,
                   json_number_value(json_object_get(usage, usage_metrics[i].key)));
}

static void put_totals(Buf *out, json_t *counts, const json_t *pools) {
    const char *state;
    size_t i;
    json_t *count, *pool;
    declare_metric(out, "sandboxes", "gauge", "Sandboxes in each state.");
    json_object_foreach(counts, state, count)
        buf_printf(out, "airlock_sandboxes{state=\"%s\"} %lld\n", state, json_integer_value(count));

    declare_metric(out, "spares", "gauge", "Sandboxes that the pool has ready.");
    json_array_foreach(pools, i, pool)
        buf_printf(out, "airlock_spares{template=\"%s\",tenant=\"%s\"} %lld\n", json_text(pool, "template"),
                   json_text(pool, "tenant"), json_integer_value(json_object_get(pool, "ready")));
}

/* Only the operator gets any. */
static void put_spans(Buf *out, const Caller *caller) {
    json_auto_t *spans = NULL;
    const char *name;
    const json_t *span;
    if (service_list_spans(caller, &spans, NULL) < 0 || json_object_size(spans) == 0)
        return;
    declare_metric(out, "span_seconds", "summary", "Time in each step of starting and removing sandboxes.");
    json_object_foreach(spans, name, span)
        buf_printf(out,
                   "airlock_span_seconds_sum{span=\"%s\"} %.6f\n"
                   "airlock_span_seconds_count{span=\"%s\"} %" PRIu64 "\n",
                   name, json_number_value(json_object_get(span, "seconds")), name, json_u64(span, "count"));
}

static void put_responses(Buf *out, const Server *server) {
    declare_metric(out, "responses_total", "counter", "The API's responses, to all tenants together.");
    for (size_t digit = 1; digit < COUNT(server->responses); digit++)
        buf_printf(out, "airlock_responses_total{status=\"%zuxx\"} %" PRIu64 "\n", digit,
                   server->responses[digit]);
}

static void put_node_metrics(Buf *out, const json_t *nodes) {
    static const struct {
        const char *key, *name, *help;
    } gauges[] = {
        {"sandboxes", "node_sandboxes", "Sandboxes on a node."},
        {"memory", "node_memory_bytes", "Memory that a node can promise to sandboxes."},
        {"promised_memory", "node_promised_memory_bytes", "Memory that a node has promised."},
        {"available_memory", "node_available_memory_bytes", "Memory that is free on a node."},
        {"free_disk", "node_free_disk_bytes", "Disk space that is free on a node."},
    };
    size_t i;
    const json_t *node;
    declare_metric(out, "node_state", "gauge", "1 for the state that a node is in.");
    json_array_foreach(nodes, i, node)
        buf_printf(out, "airlock_node_state{node=\"%s\",state=\"%s\"} 1\n", json_text(node, "name"),
                   json_text(node, "state"));
    FOR_EACH(gauge, gauges) {
        declare_metric(out, gauge->name, "gauge", gauge->help);
        json_array_foreach(nodes, i, node)
            buf_printf(out, "airlock_%s{node=\"%s\"} %" PRIu64 "\n", gauge->name, json_text(node, "name"),
                       json_u64(node, gauge->key));
    }
}

static void put_fleet_metrics(Buf *out, const json_t *fleet) {
    static const struct {
        const char *key, *name, *help;
    } gauges[] = {
        {"nodes_in_use", "fleet_nodes_in_use", "How many nodes the fleet's sandboxes would fill."},
        {"load", "fleet_load", "That, over the number of nodes that take sandboxes."},
        {"waiting_sandboxes", "fleet_waiting_sandboxes", "Sandboxes that a move or a drain has yet to wake."},
        {"lost_sandboxes", "fleet_lost_sandboxes", "Sandboxes whose latest work was on a lost node."},
    };
    FOR_EACH(gauge, gauges) {
        declare_metric(out, gauge->name, "gauge", gauge->help);
        buf_printf(out, "airlock_%s %.4f\n", gauge->name,
                   json_number_value(json_object_get(fleet, gauge->key)));
    }
}

void v1_put_fleet_metrics(Buf *out, const Server *server) {
    const Caller operator= { server->service, ROLE_OPERATOR };
    json_auto_t *nodes = NULL, *fleet = NULL;
    put_responses(out, server);
    int r = service_list_nodes(&operator, & nodes, NULL) ?: service_measure_fleet(&operator, & fleet, NULL);
    if (r == -EOPNOTSUPP)
        return;
    declare_metric(out, "database_up", "gauge", "1 if this control server can query the database.");
    buf_printf(out, "airlock_database_up %d\n", r == 0);
    declare_metric(out, "fleet_refusals_total", "counter",
                   "Requests that this control server refused for want of room.");
    buf_printf(out, "airlock_fleet_refusals_total %" PRIu64 "\n", server->refusals);
    if (r < 0)
        return;
    put_node_metrics(out, nodes);
    put_fleet_metrics(out, fleet);
}

int v1_metrics(Request *request, Error *err) {
    _buf_ Buf totals = {};
    _cleanup_(usage_lines_free) UsageLines lines = {};
    json_auto_t *counts = NULL, *pools = NULL;
    for (size_t i = 0; i < COUNT(usage_metrics); i++)
        declare_metric(&lines.of[i], usage_metrics[i].name, usage_metrics[i].type, usage_metrics[i].help);
    TRY(service_measure_sandboxes(&request->caller, add_usage, &lines, &counts, err));
    TRY(service_list_pools(&request->caller, &pools, err));
    put_totals(&totals, counts, pools);
    put_spans(&totals, &request->caller);
    if (request->caller.role == ROLE_OPERATOR)
        v1_put_fleet_metrics(&totals, request->client->server);
    else
        put_responses(&totals, request->client->server);
    TRY(respond_begin(request, STR(METRICS_TYPE)));
    TRY(respond_bytes(request, buf_str(&totals)));
    FOR_EACH(text, lines.of)
        TRY(respond_bytes(request, buf_str(text)));
    return 0;
}
