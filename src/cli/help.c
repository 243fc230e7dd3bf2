#include "cli/help.h"

#include "base/alloc.h"
#include "cli/commands.h"

void help_overview(FILE *out, const char *prefix) {
    fputs("Usage: airlock COMMAND [OPTIONS]\n\n"
          "Runs each task in its own microVM, with its secrets and its network controlled from outside.\n\n",
          out);
    for (const CliCommand *command = NULL; (command = command_after(command));)
        if (strncmp(command->name, prefix, strlen(prefix)) == 0)
            fprintf(out, "  %-14s %s\n", command->name, command->summary);
    fputs("\n`airlock COMMAND --help` gives a command's options and an example.\n", out);
}

void help_command(const CliCommand *command) {
    printf("Usage: airlock %s%s %s\n\n%s.\n", command->name, command->options[0] ? " [OPTIONS]" : "",
           command->operands, command->summary);
    if (command->options[0])
        puts("\nOptions:");
    FOR_EACH(table, command->options) {
        for (const Option *option = *table; option && option->name; option++) {
            _free_ char *spelling = xasprintf("--%s %s", option->name, option->value ?: "");
            char letter[] = {'-', option->letter, ',', '\0'};
            printf("  %3s %-26s %s\n", option->letter ? letter : "", spelling, option->help);
        }
    }
    printf("\nExample:\n  %s\n", command->example);
}
