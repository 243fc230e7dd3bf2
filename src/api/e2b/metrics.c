/* Metrics are the guest's own word; /v1 has what is measured from outside. */
#include "api/e2b/e2b.h"

static json_t *describe_sample(Str fields) {
    static const char *const names[] = {
        [SAMPLE_CPU] = "cpuUsedPct",         [SAMPLE_MEMORY_USED] = "memUsed",
        [SAMPLE_MEMORY_CACHED] = "memCache", [SAMPLE_MEMORY_TOTAL] = "memTotal",
        [SAMPLE_DISK_USED] = "diskUsed",     [SAMPLE_DISK_TOTAL] = "diskTotal",
    };
    usec_t time = field_uint(fields, TAG_TIME);
    json_t *sample = json_pack("{ss, sI}", "timestamp", timestamp_of(time).text, "timestampUnix",
                               (json_int_t)(time / SEC));
    for (SampleItem item = 0; item < SAMPLE_ITEMS; item++) {
        Reader value = {};
        field_next(&fields, TAG_SIZE, &value.rest);
        json_int_t number = (json_int_t)(read_u64(&value) & INT64_MAX);
        json_object_set_new(sample, names[item],
                            item == SAMPLE_CPU ? json_real((double)number / 10) : json_integer(number));
    }
    return sample;
}

void e2b_start_sampling(Sandbox *sandbox) {
    _call_ Call call = {};
    if (call_open(&sandbox->machine.channel, REQ_METRICS, STR(""), &call, NULL) == 0)
        call_await(&call, after(1 * SEC), NULL);
}

int e2b_get_metrics(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *samples = NULL;
    uint64_t start = 0, end = INT64_MAX;
    TRY(query_number(request, "start", &start, err));
    TRY(query_number(request, "end", &end, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    if (!e2b_is_paused(sandbox))
        TRY(channel_list(&sandbox->machine.channel, REQ_METRICS, GUEST_MAX_SAMPLES, describe_sample, &samples,
                         err));

    json_t *list = json_array(), *sample;
    size_t i;
    json_array_foreach(samples, i, sample) {
        uint64_t time = (uint64_t)json_integer_value(json_object_get(sample, "timestampUnix"));
        bool is_inherited = strcmp(json_text(sample, "timestamp"), sandbox->spec.created) < 0;
        json_object_set_new(sample, "cpuCount", json_integer((json_int_t)sandbox->spec.size.cpus));
        if (time >= start && time <= end && !is_inherited)
            json_array_append(list, sample);
    }
    return respond(request, 200, list);
}
