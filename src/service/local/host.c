#include "service/host.h"

#include "node/adoption.h"
#include "node/pool.h"
#include "sandbox/spans.h"
#include "sandbox/usage.h"
#include "service/local/lookup.h"
#include "store/audit_retention.h"
#include "store/disk_usage.h"
#include "store/objects.h"
#include "store/space.h"

int service_get_status(const Caller *caller, HostStatus *ret, Error *err) {
    TRY(caller_require(caller, MAY_READ, NULL, err));
    const VmmDriver *driver = caller_node(caller)->driver;
    *ret = (HostStatus){driver->name, driver->isolation};
    return 0;
}

/* For a row of the disk usage. */
static bool monitors_object(const Caller *caller, const json_t *object) {
    return caller_monitors(caller, json_text(object, "tenant"), json_text(object, "key"));
}

static bool monitors_sandbox(const Caller *caller, const Sandbox *sandbox) {
    return caller_monitors(caller, sandbox->spec.tenant, sandbox->spec.key);
}

typedef struct {
    UsageReporter report;
    void *context;
} Reporting;

static void report_usage(void *argument, const Sandbox *sandbox, json_t *usage) {
    const Reporting *reporting = argument;
    _sandbox_info_ SandboxInfo info = sandbox_info_of(sandbox);
    reporting->report(reporting->context, &info, usage);
}

int service_measure_sandboxes(const Caller *caller, UsageReporter report, void *context, json_t **counts,
                              Error *err) {
    _usage_survey_ UsageSurvey survey = {};
    unsigned in_state[SANDBOX_REMOVED + 1] = {};
    Sandbox *sandbox;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    TAILQ_FOREACH(sandbox, &caller_node(caller)->sandboxes, link) {
        if (monitors_sandbox(caller, sandbox)) {
            in_state[sandbox->state]++;
            usage_survey_add(&survey, sandbox);
        }
    }
    TRY(usage_survey_run(&survey, report_usage, &(Reporting){report, context}));

    *counts = json_object();
    for (SandboxState state = 0; state < SANDBOX_REMOVED; state++)
        json_object_set_new(*counts, sandbox_state_name(state), json_integer(in_state[state]));
    return 0;
}

int service_list_pools(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, MAY_READ, NULL, err));
    json_auto_t *pools = pool_describe(caller_node(caller));
    *ret = json_array();
    for (size_t i = 0; i < json_array_size(pools); i++)
        if (caller_monitors(caller, json_text(json_array_get(pools, i), "tenant"), ""))
            json_array_append(*ret, json_array_get(pools, i));
    return 0;
}

int service_list_spans(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, ROLE_OPERATOR, NULL, err));
    *ret = spans_describe();
    return 0;
}

typedef struct {
    const Caller *caller;
    json_t *rows; /* consumed, as freeing them takes time too */
    Buf *out;
} SpaceReport;

/* Rows that belong to no tenant are shown to the operator alone. */
static int write_space_report(void *argument) {
    const SpaceReport *job = argument;
    json_auto_t *rows = job->rows, *shown = json_array();
    size_t i;
    json_t *row;
    json_array_foreach(rows, i, row)
        if (monitors_object(job->caller, row))
            json_array_append(shown, row);
    uint64_t free_bytes;
    bool shows_free = job->caller->role == ROLE_OPERATOR && store_free_space(&free_bytes) == 0;
    json_auto_t *report = json_pack("{sO, so*}", "items", shown, "free_bytes",
                                    shows_free ? json_integer((json_int_t)free_bytes) : NULL);
    json_append(job->out, report);
    return 0;
}

int service_measure_space(const Caller *caller, Buf *json, Error *err) {
    json_auto_t *tenants_by_id = json_object(), *removed_logs = NULL;
    SpaceReport report = {caller, .out = json};
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(audit_sizes(caller_node(caller)->database, true, &removed_logs, err));
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &caller_node(caller)->sandboxes, link)
        if (monitors_sandbox(caller, sandbox))
            json_object_set_new(tenants_by_id, sandbox_id(sandbox), json_string(sandbox->spec.tenant));
    TRY(disk_usage_report(tenants_by_id, removed_logs, &report.rows, err));
    return fiber_offload(write_space_report, &report);
}

int service_list_lost_sandboxes(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    *ret = adoption_list_problems(caller_node(caller));
    return 0;
}

int service_recover_sandboxes(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    return adoption_recover(caller_node(caller), caller->tenant, ret, err);
}

int service_check_store(const Caller *caller, const char **ret, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    *ret = caller_node(caller)->config->store.location;
    return objects_check(err);
}

int service_shut_down(const Caller *caller, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    service_stop(caller->service);
    return 0;
}
