/* Commands in a guest: starting them, following their output, feeding their stdin, and signalling them.
 *
 * Nothing here knows about a sandbox's default user, its variables or its audit log; sandbox/command.h adds
 * those. Every function that takes an Error yields. */
#pragma once

#include "base/json.h"
#include "guest_client/call.h"

enum {
    PROCESS_MAX_SHOWN_ARGUMENTS = 64
};

typedef struct {
    uint16_t rows, columns;
} TerminalSize;

typedef struct {
    Strv argv;
    json_t *env; /* an object of strings; borrowed */
    const char *user, *cwd;
    usec_t timeout; /* 0 for none */
    uint64_t flags; /* the guest protocol's, for REQ_EXEC */
    TerminalSize terminal;
    Str note; /* opaque to the guest, which returns it in the list of processes */
} CommandSpec;

typedef enum {
    COMMAND_STARTED,
    COMMAND_STDOUT,
    COMMAND_STDERR,
    COMMAND_GAP, /* the guest has dropped some output, up to `offset` */
    COMMAND_EXITED,
    COMMAND_RUNNING, /* the last event when the command was not followed to its end */
} CommandEventKind;

typedef struct {
    CommandEventKind kind;
    Str data;        /* valid until the next event */
    uint64_t offset; /* bytes of output so far */
    int status;      /* as a shell would give it, and 124 for a timeout */
    int signal;
    bool timed_out, out_of_memory, out_of_processes;
} CommandEvent;

/* The stream of one command's events. It must not move while it is open. */
typedef struct {
    Call call;
    uint64_t pid, offset; /* the pid is 0 until COMMAND_STARTED */
    bool has_terminal;

    /* When the command should have ended, and the time and bytes that the guest has taken since. */
    usec_t deadline, overtime;
    uint64_t late_bytes;
} Command;

/* With FLAG_OWN, closing the Command before the process has ended kills it. */
int guest_exec(Channel *channel, const CommandSpec *spec, Command *command, Error *err);

/* Reads the events of a command that was started earlier, from `offset` bytes into its output. */
int guest_attach(Channel *channel, uint64_t pid, uint64_t offset, uint64_t flags, Command *command,
                 Error *err);

/* Says that the guest should have the rest of the events ready, as it does without FLAG_FOLLOW. From then on
 * it gets GUEST_REPLY_TIMEOUT in all to send them. */
void command_expect_end(Command *command);

/* The first event is COMMAND_STARTED. Returns 1 with each event but the last, and 0 with the last. */
int command_next(Command *command, CommandEvent *ret, Error *err);

void command_close(Command *command);
#define _command_ _cleanup_(command_close)

int guest_signal(Channel *channel, uint64_t pid, int signal, Error *err);
int guest_resize(Channel *channel, uint64_t pid, TerminalSize size, Error *err);

#define STDIN_APPEND UINT64_MAX

/* Opens a command's stdin for call_write(). `offset` is where in stdin the first byte belongs, so that a
 * retry repeats nothing, or STDIN_APPEND. With `then_close`, the command reads end of file afterwards. */
int guest_open_stdin(Channel *channel, uint64_t pid, uint64_t offset, bool then_close, Call *call,
                     Error *err);

/* Ends the input, and waits until the command has taken it. `ret_offset`, which may be NULL, gets the bytes
 * of stdin so far. */
int guest_finish_stdin(Call *call, uint64_t *ret_offset, Error *err);

/* A command that is running or has lately ended. Its strings may hold any bytes. */
typedef struct {
    uint64_t pid;
    usec_t started; /* on the guest's wall clock */
    Str user, note;
    Str argv[PROCESS_MAX_SHOWN_ARGUMENTS];
    size_t argc;
    CommandEvent state; /* COMMAND_RUNNING or COMMAND_EXITED */
} GuestProcess;

/* Calls `visit` for up to 2048 processes. What it is given is valid only until it returns. */
int guest_list_processes(Channel *channel, void (*visit)(void *context, const GuestProcess *process),
                         void *context, Error *err);
