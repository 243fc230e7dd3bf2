/* Lines on stderr. A role's lines carry the time and its name; a command's carry "airlock". */
#pragma once

#include "base/macro.h"

void log_set_role(const char *role);
void log_line(const char *format, ...) _printf_(1, 2);
