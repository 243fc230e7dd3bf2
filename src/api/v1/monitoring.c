/* Health, figures and events. */
#include <inttypes.h>

#include "api/v1/v1.h"
#include "base/fs.h"
#include "base/home.h"
#include "node/pool.h"
#include "sandbox/usage.h"
#include "store/audit_retention.h"
#include "store/disk_usage.h"

int v1_health(Request *request, Error *err) {
    return respond(request, 200, json_pack("{ss}", "status", "ok"));
}

int v1_follow_events(Request *request, Error *err) {
    Events *events = &request->node->events;
    uint64_t last = events->next - 1;
    TRY(query_number(request, "after", &last, err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (uint64_t seq = last + 1;;) {
        if (seq >= events->next) {
            TRY(cond_wait(&events->added, NEVER));
        } else if (seq < events->first) {
            seq = events->first;
            TRY(respond_line(request, json_pack("{sI, sb}", "seq", (json_int_t)seq - 1, "gap", true)));
        } else if (caller_oversees(&request->caller, events_get(events, seq++))) {
            TRY(respond_line(request, json_incref(events_get(events, seq - 1))));
        }
    }
}

static void declare(Buf *out, const char *name, const char *type, const char *help) {
    buf_printf(out, "# HELP airlock_%s %s\n# TYPE airlock_%s %s\n", name, help, name, type);
}

static const struct {
    const char *key, *name, *type, *help;
} figures[] = {
    {"cpu_seconds", "sandbox_cpu_seconds_total", "counter", "Processor time that a sandbox's VMM has used."},
    {"memory_bytes", "sandbox_memory_bytes", "gauge", "Memory that a sandbox does not share."},
    {"disk_bytes", "sandbox_disk_bytes", "gauge", "Space that a sandbox's disk takes."},
    {"saved_bytes", "sandbox_saved_bytes", "gauge",
     "Space that its checkpoints and its suspended state take."},
    {"sent_bytes", "sandbox_sent_bytes_total", "counter", "Bytes that a sandbox has sent to its gateway."},
    {"received_bytes", "sandbox_received_bytes_total", "counter", "Bytes that it has received from there."},
};

/* The lines of one figure have to stand together. */
typedef struct {
    Buf of[COUNT(figures)];
} FigureLines;

static void figure_lines_free(FigureLines *lines) {
    FOR_EACH(text, lines->of)
        buf_free(text);
}

/* Ids and tenants' names hold nothing that a label would have to escape. */
static void add_usage(void *context, const Sandbox *sandbox, json_t *usage) {
    FigureLines *lines = context;
    for (size_t i = 0; i < COUNT(figures); i++)
        buf_printf(&lines->of[i], "airlock_%s{sandbox=\"%s\",tenant=\"%s\"} %.15g\n", figures[i].name,
                   sandbox_id(sandbox), sandbox->spec.tenant,
                   json_number_value(json_object_get(usage, figures[i].key)));
}

static void add_pools(Buf *out, const Request *request) {
    const Config *config = request->node->config;
    declare(out, "spares", "gauge", "Sandboxes that the pool has ready.");
    FOR_EACH_OF(pool, config->pools, config->n_pools) {
        json_auto_t *owner = json_pack("{ss}", "tenant", pool->tenant);
        if (caller_oversees(&request->caller, owner))
            buf_printf(out, "airlock_spares{template=\"%s\",tenant=\"%s\"} %zu\n", pool->template,
                       pool->tenant, pool_count(request->node, pool));
    }
}

int v1_metrics(Request *request, Error *err) {
    _buf_ Buf out = {};
    _usage_survey_ UsageSurvey survey = {};
    _cleanup_(figure_lines_free) FigureLines lines = {};
    unsigned counts[SANDBOX_REMOVED + 1] = {};
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &request->node->sandboxes, link) {
        if (caller_oversees(&request->caller, sandbox->spec.json)) {
            counts[sandbox->state]++;
            usage_survey_add(&survey, sandbox);
        }
    }
    for (size_t i = 0; i < COUNT(figures); i++)
        declare(&lines.of[i], figures[i].name, figures[i].type, figures[i].help);
    TRY(usage_survey_run(&survey, add_usage, &lines));

    declare(&out, "sandboxes", "gauge", "Sandboxes in each state.");
    for (SandboxState state = 0; state < SANDBOX_REMOVED; state++)
        buf_printf(&out, "airlock_sandboxes{state=\"%s\"} %u\n", sandbox_state_name(state), counts[state]);
    add_pools(&out, request);

    const Server *server = request->client->server;
    declare(&out, "responses_total", "counter", "The API's responses, to all tenants together.");
    for (size_t digit = 1; digit < COUNT(server->responses); digit++)
        buf_printf(&out, "airlock_responses_total{status=\"%zuxx\"} %" PRIu64 "\n", digit,
                   server->responses[digit]);
    TRY(respond_begin(request, STR("text/plain; version=0.0.4")));
    TRY(respond_bytes(request, buf_str(&out)));
    FOR_EACH(text, lines.of)
        TRY(respond_bytes(request, buf_str(text)));
    return 0;
}

typedef struct {
    const Caller *caller;
    json_t *rows;
    Buf *out;
} SpaceReport;

/* What belongs to no tenant is shown to the operator alone. */
static int write_space_report(void *argument) {
    const SpaceReport *job = argument;
    json_auto_t *rows = job->rows, *shown = json_array();
    size_t i;
    json_t *row;
    json_array_foreach(rows, i, row)
        if (caller_oversees(job->caller, row))
            json_array_append(shown, row);
    uint64_t free_bytes;
    bool tells_free = job->caller->role == ROLE_OPERATOR && free_space(HOME_STATE, &free_bytes) == 0;
    json_auto_t *report = json_pack("{sO, so*}", "items", shown, "free_bytes",
                                    tells_free ? json_integer((json_int_t)free_bytes) : NULL);
    json_append(job->out, report);
    buf_append(job->out, STR("\n"));
    return 0;
}

int v1_measure_space(Request *request, Error *err) {
    json_auto_t *sandboxes = json_object(), *removed_logs = NULL;
    _buf_ Buf out = {};
    SpaceReport report = {&request->caller, .out = &out};
    TRY(audit_sizes(request->node->database, true, &removed_logs, err));
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &request->node->sandboxes, link)
        if (caller_oversees(&request->caller, sandbox->spec.json))
            json_object_set_new(sandboxes, sandbox_id(sandbox), json_string(sandbox->spec.tenant));
    TRY(disk_usage_report(sandboxes, removed_logs, &report.rows, err));
    TRY(fiber_offload(write_space_report, &report));
    TRY(respond_begin(request, STR("application/json")));
    return respond_bytes(request, buf_str(&out));
}
