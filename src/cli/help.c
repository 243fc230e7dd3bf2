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
    fputs("\n`airlock COMMAND --help` shows a command's options and an example.\n", out);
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
            printf("  %3s %-28s %s\n", option->letter ? letter : "", spelling, option->help);
        }
    }
    printf("\nExample:\n  %s\n", command->example);
}

/* Prints `text` escaped for roff, between two pieces of markup. */
static void put_text(const char *before, const char *text, const char *after) {
    printf("%s\\&", before);
    for (const char *c = text; *c; c++)
        fputs(*c == '-'    ? "\\-"
              : *c == '\\' ? "\\e"
              : *c == '\'' ? "\\(aq"
              : *c == '`'  ? "\\(ga"
                           : (char[]){*c, 0},
              stdout);
    fputs(after, stdout);
}

static char *page_of(const CliCommand *command) {
    char *name = xasprintf("airlock-%s", command->name);
    for (char *space; (space = strchr(name, ' '));)
        *space = '-';
    return name;
}

static void put_heading(const char *page, const char *summary) {
    printf(".TH %s 1 \"\" \"Airlock " AIRLOCK_VERSION "\"\n.nh\n.ad l\n.SH NAME\n%s \\- ", page, page);
    put_text("", summary, "\n.SH SYNOPSIS\n");
}

static void print_overview(void) {
    put_heading("airlock",
                "Run each task in its own microVM, with secrets and network controlled from outside");
    puts(".B airlock\nCOMMAND [OPTIONS]\n.SH COMMANDS");
    for (const CliCommand *command = NULL; (command = command_after(command));) {
        _free_ char *page = page_of(command);
        put_text(".TP\n.BR ", page, " (1)\n");
        put_text("", command->summary, ".\n");
    }
    puts(".SH ENVIRONMENT\n.TP\n.B AIRLOCK_HOME\nAll state, and the server's socket. The default is "
         "/var/lib/airlock.\n"
         ".TP\n.BR AIRLOCK_URL \", \" AIRLOCK_API_KEY\nA remote server and the key for it, instead of that "
         "socket.\n"
         ".SH SEE ALSO\nThe manual, in share/doc/airlock.");
}

static void print_command(const CliCommand *command, const char *page) {
    put_heading(page, command->summary);
    put_text(".B airlock ", command->name, command->options[0] ? "\n[OPTIONS]\n" : "\n");
    put_text("", command->operands, command->options[0] ? "\n.SH OPTIONS\n" : "\n");
    FOR_EACH(table, command->options) {
        for (const Option *option = *table; option && option->name; option++) {
            char letter[] = {'-', option->letter, ',', ' ', '\0'};
            _free_ char *spelling = xasprintf("%s--%s", option->letter ? letter : "", option->name);
            put_text(".TP\n\\fB", spelling, "\\fR ");
            put_text("", option->value ?: "", "\n");
            put_text("", option->help, "\n");
        }
    }
    put_text(".SH EXAMPLE\n", command->example, "\n.SH SEE ALSO\n.BR airlock (1)\n");
}

int print_manual(const char *wanted) {
    if (!wanted)
        puts("airlock");
    else if (streq(wanted, "airlock"))
        print_overview();
    for (const CliCommand *command = NULL; (command = command_after(command));) {
        _free_ char *page = page_of(command);
        if (!wanted)
            puts(page);
        else if (streq(wanted, page))
            print_command(command, page);
    }
    return 0;
}
