/* Lines on stderr: for a command, text after "airlock: "; for a role, JSON with the time and its name. */
#pragma once

#include "base/json.h"

/* From then on logging never blocks; see log_queue.h. */
void log_set_process(const char *role);
void log_line(const char *format, ...) _printf_(1, 2);

/* For roles. Consumes `fields`. */
void log_record(const char *message, json_t *fields);
