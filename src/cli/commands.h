#pragma once

#include "cli/args.h"

extern const CliCommand setup_command, doctor_command, serve_command, shutdown_command;
extern const CliCommand run_command, exec_command;
extern const CliCommand create_command, ls_command, inspect_command, rm_command, audit_command;
extern const CliCommand secret_set_command, secret_ls_command, secret_rm_command;

/* `airlock role ...`, which only Airlock itself runs. `argv` begins with the role's name. */
int role_main(char **argv);
