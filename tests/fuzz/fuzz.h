#pragma once

#include <assert.h>

#include "base/buf.h"

static void fuzz(Str input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { /* NOLINT(misc-definitions-in-headers) */
    fuzz((Str){(const char *)data, size});
    return 0;
}
