/* Runs a few steps at the same time, each on a fiber of its own. */
#pragma once

#include "base/error.h"

typedef int (*StepFunction)(void *argument, Error *err);

/* `steps` ends with NULL. Waits for them all, and returns the first failure. Yields. */
int run_together(const StepFunction *steps, void *argument, Error *err);

#define RUN_TOGETHER(argument, err, ...) \
    run_together((const StepFunction[]){__VA_ARGS__, NULL}, argument, err)
