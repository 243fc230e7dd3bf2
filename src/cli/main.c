/* The program's entry point: finds the command, runs it, and turns its result into an exit status. */
#include <signal.h>

#include "async/fiber.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/help.h"

enum {
    EXIT_USAGE = 2,
    EXIT_AIRLOCK_FAILED = 125, /* for `run` and `exec`, where lower statuses are the command's own */
};

/* Moves `*argv` past the command's name. */
static const CliCommand *find_command(char ***argv) {
    for (const CliCommand *command = NULL; (command = command_after(command));) {
        char **word = *argv;
        Str rest = str_from(command->name), wanted;
        bool matches = true;
        while (matches && str_next(&rest, ' ', &wanted))
            matches = *word && str_equal(wanted, str_from(*word++));
        if (matches) {
            *argv = word;
            return command;
        }
    }
    return NULL;
}

static bool asks_for_help(const char *word) {
    return word && (streq(word, "--help") || streq(word, "-h") || streq(word, "help"));
}

static int explain_commands(char **argv) {
    size_t length = argv[0] ? strlen(argv[0]) : 0;
    for (const CliCommand *command = NULL; length && (command = command_after(command));) {
        if (strncmp(command->name, argv[0], length) == 0 && command->name[length] == ' ') {
            help_overview(asks_for_help(argv[1]) ? stdout : stderr, argv[0]);
            return asks_for_help(argv[1]) ? 0 : EXIT_USAGE;
        }
    }
    if (argv[0] && !asks_for_help(argv[0]))
        log_line("there is no command \"%s\"; see `airlock --help`", argv[0]);
    else
        help_overview(argv[0] ? stdout : stderr, "");
    return asks_for_help(argv[0]) ? 0 : EXIT_USAGE;
}

typedef struct {
    Args args;
    Error err;
} Invocation;

static int invoke(void *argument) {
    Invocation *invocation = argument;
    int status = TRY(invocation->args.command->run(&invocation->args, &invocation->err));
    if (fflush(stdout) != 0 && errno != EPIPE)
        return fail_errno(&invocation->err, "cannot write the result");
    return status;
}

static int run_command_line(const CliCommand *command, char **argv) {
    Invocation invocation = {};
    int status = args_parse(command, argv, &invocation.args, &invocation.err), failure = EXIT_USAGE;
    if (status >= 0 && invocation.args.wants_help) {
        help_command(command);
    } else if (status >= 0) {
        status = command->without_fibers ? invoke(&invocation) : fiber_main(invoke, &invocation);
        failure = EXIT_FAILURE;
    }
    args_free(&invocation.args);
    if (status >= 0)
        return status;
    log_line("%s", error_message(status, &invocation.err));
    return command_takes_rest(command) ? EXIT_AIRLOCK_FAILED : failure;
}

/* Otherwise the first socket that we open could become stdout. */
static void fill_standard_descriptors(void) {
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_AIRLOCK_FAILED);
}

int main(int argc, char **argv) {
    fill_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    json_setup();

    argv += argc > 0;
    if (argc > 2 && streq(argv[0], "role"))
        return host_process_main(argv + 1);
    if (argc > 1 && streq(argv[0], "complete"))
        return fiber_main(complete_words, argv + 1) < 0;
    if (argc > 1 && streq(argv[0], "manual"))
        return print_manual(argv[1]);
    if (argc == 2 && streq(argv[0], "--version")) {
        puts("airlock " AIRLOCK_VERSION);
        return 0;
    }
    const CliCommand *command = find_command(&argv);
    return command ? run_command_line(command, argv) : explain_commands(argv);
}
