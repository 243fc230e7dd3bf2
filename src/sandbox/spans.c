#include "sandbox/spans.h"

static struct {
    const char *name;
    usec_t time;
    uint64_t count;
} totals[SPAN_COUNT] = {
    [SPAN_FILES] = {"files"},       [SPAN_JAIL] = {"jail"},       [SPAN_VMM_START] = {"vmm_start"},
    [SPAN_GATEWAY] = {"gateway"},   [SPAN_GUEST] = {"guest"},     [SPAN_FLUSH] = {"flush"},
    [SPAN_VMM_EXIT] = {"vmm_exit"}, [SPAN_REMOVAL] = {"removal"},
};

void span_add(Span span, usec_t duration) {
    totals[span].time += duration;
    totals[span].count++;
}

json_t *spans_describe(void) {
    json_t *spans = json_object();
    FOR_EACH(total, totals)
        json_object_set_new(
            spans, total->name,
            json_pack("{sf, sI}", "seconds", (double)total->time / SEC, "count", (json_int_t)total->count));
    return spans;
}
