/* The last bytes that a process wrote, stdout and stderr in the order they were read. An offset counts the
 * bytes of both. */
#pragma once

#include "protocol/mux.h"

enum {
    OUTPUT_KEPT = 2 * MIB
};

typedef struct {
    Buf bytes;
    Buf runs; /* of OutputRun: which stream each stretch came from */
    uint64_t start;
} Output;

static inline uint64_t output_end(const Output *output) {
    return output->start + buf_len(&output->bytes);
}

void output_append(Output *output, uint8_t kind, Str bytes);

/* As much as one message can carry from `offset`, which must lie within what is kept. */
MuxMessage output_read(const Output *output, uint64_t offset);

void output_free(Output *output);
