#include "cli/common/build_job.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/audit.h"
#include "cli/common/print.h"
#include "client/registry_access.h"
#include "sandbox/spec.h"
#include "template/build/output.h"

/* How often an upload's progress is shown: on a terminal in one line, and in a log in a line each time. */
#define TERMINAL_INTERVAL (250 * MSEC)
#define LOG_INTERVAL (5 * SEC)

enum {
    MAX_ROUNDS = 4, /* more than two only if the cache loses something in between */
    METER_WIDTH = 32,
};

int template_fetch(const char *name, json_t **ret, Error *err) {
    _free_ char *path = api_path("/v1/templates/{}", name);
    return api_call("GET", path, NULL, ret, err);
}

void build_job_init(BuildJob *job) {
    *job = (BuildJob){.definition = json_object(),
                      .compile = {.inputs = &job->inputs,
                                  .registries = &job->registries,
                                  .find_template = template_fetch,
                                  .warnings = json_array()},
                      .registries = registry_access()};
    job->registries.progress = &job->pulled;
}

void build_job_free(BuildJob *job) {
    build_inputs_free(&job->inputs);
    devcontainer_free(&job->dev_container);
    json_decref(job->definition);
    json_decref(job->compile.warnings);
    buf_free(&job->output);
}

typedef struct {
    ApiClient client;
    uint64_t sent, limit;
    const PullProgress *pulled;
    usec_t interval, next_report;
    bool has_meter; /* a line that has to be erased */
} Sending;

static void sending_free(Sending *sending) {
    if (sending->has_meter)
        fprintf(stderr, "%-*s\r", METER_WIDTH, "");
    client_close(&sending->client);
}

/* Only a layer's size is known beforehand, and only as it is in the registry. */
static void report_progress(Sending *sending) {
    const PullProgress *pulled = sending->pulled;
    _free_ char *text = pulled->total > 0 ? xasprintf("  %" PRIu64 " of %" PRIu64 " MiB", pulled->done / MIB,
                                                      (pulled->total + MIB - 1) / MIB)
                                          : xasprintf("  %" PRIu64 " MiB", sending->sent / MIB);
    sending->has_meter = sending->interval == TERMINAL_INTERVAL;
    sending->next_report = after(sending->interval);
    fprintf(stderr, "%-*s%c", sending->has_meter ? METER_WIDTH : 0, text, sending->has_meter ? '\r' : '\n');
}

static int send_piece(void *context, Str *piece, Error *err) {
    Sending *sending = context;
    if ((sending->sent += piece->len) > sending->limit)
        return fail(err, -EFBIG, "it holds more than the build's disk; give the build more with --disk");
    if (clock_now() >= sending->next_report)
        report_progress(sending);
    return piece->len ? client_send_piece(&sending->client, *piece, err) : 0;
}

static int upload(BuildJob *job, const char *key, Error *err) {
    const DevUploads *others = &job->dev_container.uploads;
    const DevUpload *other = dev_uploads_find(others, key);
    usec_t interval = isatty(STDERR_FILENO) ? TERMINAL_INTERVAL : LOG_INTERVAL;
    _cleanup_(sending_free)
        Sending sending = {API_CLIENT_CLOSED, 0, DEFAULT_BUILD_DISK, &job->pulled, interval, after(interval)};
    const TarStream out = {send_piece, &sending};
    _free_ char *path = api_path("/v1/build-cache/{}", key);
    job->pulled = (PullProgress){};
    TRY(bytes_from_request(job->definition, "disk", &sending.limit, err));

    log_line("sending %s", other ? other->description : build_inputs_describe(&job->inputs, key));
    TRY(client_connect(&sending.client, err));
    TRY(client_begin_upload(&sending.client, "PUT", path, err));
    TRY(other ? dev_uploads_send(others, other, out, err) : build_inputs_send(&job->inputs, key, out, err));
    return client_end_upload(&sending.client, err);
}

static int upload_all(BuildJob *job, const json_t *keys, Error *err) {
    _strv_ Strv sent = {};
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i)) ?: "";
        TRY(strv_contains(&sent, key) ? 0 : upload(job, key, err));
        STRV_ADD(&sent, key);
    }
    return 0;
}

static void show_line(void *unused, const char *line) {
    fprintf(stderr, "  %s\n", line);
}

static void show_output(BuildJob *job, bool is_complete) {
    output_take_lines(&job->output, is_complete, show_line, NULL);
}

static void show_step(const json_t *event) {
    _buf_ Buf position = {};
    if (json_u64(event, "count") > 0)
        buf_printf(&position, "[%" PRIu64 "/%" PRIu64 "] ", json_u64(event, "number"),
                   json_u64(event, "count"));
    log_line("%s%s%s", buf_cstr(&position), json_text(event, "text"),
             json_flag(event, "cached") ? " (cached)" : "");
}

static void show_event(BuildJob *job, const json_t *event) {
    const char *kind = json_text(event, "event");
    base64_decode(&job->output, str_from(json_text(event, "data")));
    show_output(job, !streq(kind, "output"));
    if (streq(kind, "sandbox"))
        STR_COPY(job->sandbox, str_from(json_text(event, "sandbox")));
    if (streq(kind, "step"))
        show_step(event);
    if (streq(kind, "done") && json_number_value(json_object_get(event, "seconds")) >= 1)
        log_line("that took %.1f s", json_number_value(json_object_get(event, "seconds")));
    if (streq(kind, "note"))
        log_line("%s", json_text(event, "text"));
    if (streq(kind, "transfer"))
        print_transfer(event);
    if (streq(kind, "boot"))
        log_line("taking the template's snapshot");
}

/* Sends the definition, and shows progress. `*ret` is the last event. */
static int request_build(BuildJob *job, const char *name, json_t **ret, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/templates/{}/builds", name);
    TRY(client_connect(&client, err));
    TRY(client_send_json(&client, "POST", path, json_incref(job->definition), err));
    for (json_t *event; TRY(client_read_line(&client, &event, err));) {
        json_decref(*ret);
        show_event(job, *ret = event);
    }
    return 0;
}

static int build_in_rounds(BuildJob *job, const char *name, json_t **ret, Error *err) {
    for (int round = 0; round < MAX_ROUNDS; round++) {
        json_auto_t *last = NULL;
        TRY(request_build(job, name, &last, err));
        if ((*ret = json_incref(json_object_get(last, "template")))) {
            print_warnings(last);
            return 0;
        }
        TRY(upload_all(job, json_object_get(last, "uploads"), err));
    }
    return fail(err, -EAGAIN,
                "the server keeps losing this build's uploads; raise build_cache in its config.yaml");
}

int build_job_run(BuildJob *job, const char *name, json_t **ret, Error *err) {
    json_auto_t *notes = json_pack("{sO}", "warnings", job->compile.warnings);
    print_warnings(notes);
    int r = build_in_rounds(job, name, ret, err);
    show_output(job, true);
    if (r < 0 && job->sandbox[0])
        audit_summarize_refusals(job->sandbox);
    return r;
}
