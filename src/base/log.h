/* Logging to stderr. A CLI command writes "airlock: MESSAGE". A host process writes one JSON object per line,
 * with the time and its own name. Control characters never reach the terminal. Nothing here yields. */
#pragma once

#include "base/json.h"

/* Marks this as a host process. From then on logging never blocks; see base/log_queue.h. */
void log_set_process(const char *name);

void log_line(const char *format, ...) _printf_(1, 2);

/* For host processes: a line with further fields. Consumes `fields`. */
void log_record(const char *message, json_t *fields);
