#pragma once

#include <stdio.h>

#include "cli/common/args.h"

/* Lists the commands whose names begin with `prefix`. */
void help_overview(FILE *out, const char *prefix);
void help_command(const CliCommand *command);
