/* The processor time, memory, disk and network that sandboxes use. It is measured on the host, so a guest
 * cannot falsify it. */
#pragma once

#include "sandbox/sandbox.h"

/* The sandboxes to be measured, to which it holds references. Zero is a valid initial state. */
typedef struct {
    Sandbox **sandboxes;
    size_t count, capacity;
} UsageSurvey;

void usage_survey_add(UsageSurvey *survey, Sandbox *sandbox);
void usage_survey_free(UsageSurvey *survey);
#define _usage_survey_ _cleanup_(usage_survey_free)

/* `usage` is {"cpu_seconds", "memory_bytes", "disk_bytes", "saved_bytes", "sent_bytes", "received_bytes",
 * "spent"}. */
typedef void (*UsageVisitor)(void *context, const Sandbox *sandbox, json_t *usage);

/* Measures them on a thread, a few at a time, and visits each in order. Yields. */
int usage_survey_run(const UsageSurvey *survey, UsageVisitor visit, void *context);
