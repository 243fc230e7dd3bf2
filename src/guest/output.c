#include "guest/output.h"

typedef struct {
    uint64_t end;
    uint64_t kind;
} OutputRun;

static size_t count_runs(const Output *output) {
    return buf_len(&output->runs) / sizeof(OutputRun);
}

static OutputRun *run_at(const Output *output, size_t index) {
    return (OutputRun *)buf_str(&output->runs).ptr + index;
}

void output_append(Output *output, uint8_t kind, Str bytes) {
    buf_append(&output->bytes, bytes);
    size_t n = count_runs(output);
    if (n > 0 && run_at(output, n - 1)->kind == kind)
        run_at(output, n - 1)->end = output_end(output);
    else
        buf_append(&output->runs,
                   (Str){(const char *)&(OutputRun){output_end(output), kind}, sizeof(OutputRun)});

    size_t excess = buf_len(&output->bytes) - MIN(buf_len(&output->bytes), OUTPUT_KEPT);
    buf_consume(&output->bytes, excess);
    output->start += excess;
    while (run_at(output, 0)->end < output->start)
        buf_consume(&output->runs, sizeof(OutputRun));
}

MuxMessage output_read(const Output *output, uint64_t offset) {
    size_t low = 0, high = count_runs(output) - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (run_at(output, middle)->end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    const OutputRun *run = run_at(output, low);
    Str rest = str_skip(buf_str(&output->bytes), offset - output->start);
    return (MuxMessage){(uint8_t)run->kind, str_head(rest, MIN(run->end - offset, MUX_MAX_MESSAGE))};
}

void output_free(Output *output) {
    buf_free(&output->bytes);
    buf_free(&output->runs);
}
