/* Prints --help and the man pages, both from the tables of the commands. */
#pragma once

#include <stdio.h>

#include "cli/common/args.h"

/* Lists the commands whose names begin with `prefix`. */
void help_overview(FILE *out, const char *prefix);
void help_command(const CliCommand *command);

/* `airlock manual [PAGE]`, which `make install` runs. With no page, it lists them. */
int print_manual(const char *wanted);
