#pragma once

#include <stdio.h>

#include "cli/args.h"

/* `commands` ends with NULL. Lists those whose names begin with `prefix`. */
void help_overview(FILE *out, const CliCommand *const *commands, const char *prefix);
void help_command(const CliCommand *command);
