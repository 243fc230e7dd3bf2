/* Every command of the CLI. To add one, define its CliCommand, declare it here, and list it in commands.c. */
#pragma once

#include "cli/common/args.h"

extern const CliCommand setup_command, doctor_command, serve_command, shutdown_command, recover_command;
extern const CliCommand run_command, exec_command, shell_command, ps_command, logs_command, kill_command;
extern const CliCommand console_command, control_command, node_commands[];
extern const CliCommand cp_command, port_command, extend_command, events_command, completion_command;
extern const CliCommand create_command, ls_command, inspect_command, rm_command, audit_command, df_command;
extern const CliCommand e2b_env_command;
extern const CliCommand diff_command, apply_command;
extern const CliCommand agent_command, ssh_commands[];
extern const CliCommand browser_command, mcp_command, template_build_command;

extern const CliCommand file_commands[], key_commands[], login_commands[], webhook_commands[],
    secret_commands[], profile_commands[], policy_commands[], approval_commands[], lifecycle_commands[],
    template_commands[], volume_commands[], backup_commands[];

extern const Option user_options[];

/* The command after `previous`. NULL gives the first, and follows the last. */
const CliCommand *command_after(const CliCommand *previous);

/* `airlock complete WORD...`, which the completion scripts run. Prints what the last word could become. */
int complete_words(void *argv);

/* `airlock role NAME ...`, with which Airlock starts its own host processes. `argv` begins with NAME. */
int host_process_main(char **argv);
