/* The list of commands. */
#include "cli/commands.h"

const Option user_options[] = {
    {"user", 'u', "USER", "act as this user in the sandbox (default: the template's)"}, {}};

/* In the order of `airlock --help`. */
static const struct {
    const CliCommand *first;
    bool is_list; /* that ends with an empty entry */
} table[] = {
    {&setup_command},
    {&doctor_command},
    {&agent_command},
    {&run_command},
    {&create_command},
    {&ls_command},
    {&inspect_command},
    {&extend_command},
    {&rm_command},
    {lifecycle_commands, true},
    {&exec_command},
    {&shell_command},
    {ssh_commands, true},
    {&ps_command},
    {&logs_command},
    {&kill_command},
    {&diff_command},
    {&apply_command},
    {&cp_command},
    {file_commands, true},
    {&port_command},
    {&browser_command},
    {&mcp_command},
    {&e2b_env_command},
    {policy_commands, true},
    {approval_commands, true},
    {&audit_command},
    {&events_command},
    {&console_command},
    {secret_commands, true},
    {profile_commands, true},
    {&template_build_command},
    {template_commands, true},
    {volume_commands, true},
    {&df_command},
    {key_commands, true},
    {login_commands, true},
    {webhook_commands, true},
    {&serve_command},
    {&control_command},
    {node_commands, true},
    {&shutdown_command},
    {&recover_command},
    {backup_commands, true},
    {&completion_command},
};

const CliCommand *command_after(const CliCommand *previous) {
    bool is_next = !previous;
    FOR_EACH(entry, table) {
        const CliCommand *command = entry->first;
        do {
            if (is_next)
                return command;
            is_next = command == previous;
        } while (entry->is_list && (++command)->name);
    }
    return NULL;
}
