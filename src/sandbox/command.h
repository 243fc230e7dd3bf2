/* Commands in a sandbox, as events that any API can pass on. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    uint16_t rows, columns;
} TerminalSize;

typedef struct {
    Strv argv;
    json_t *env; /* laid over the sandbox's; borrowed */
    const char *user, *cwd;
    usec_t timeout; /* 0 for none */
    uint64_t flags; /* FLAG_* */
    TerminalSize terminal;
    Str note; /* comes back in the list of processes */
} CommandSpec;

typedef enum {
    COMMAND_STARTED,
    COMMAND_STDOUT,
    COMMAND_STDERR,
    COMMAND_GAP,
    COMMAND_EXITED,
    COMMAND_RUNNING, /* the end of what was asked for, but not of the command */
} CommandEventKind;

typedef struct {
    CommandEventKind kind;
    Str data;
    uint64_t offset; /* of the output so far */
    int status;      /* as a shell would give it, and 124 for a timeout */
    int signal;
    bool timed_out, out_of_memory, out_of_processes;
} CommandEvent;

typedef struct {
    Sandbox *sandbox;
    Call call;
    uint64_t pid, offset;
    bool has_terminal;
    usec_t deadline, overtime;
    uint64_t late_bytes;
} Command;

/* The fields of REQ_EXEC, with `env` in the place of the spec's, and `user` if that names none. */
void command_encode(const CommandSpec *spec, json_t *env, const char *user, Buf *fields);

/* With FLAG_OWN, closing the Command before the process has ended kills it. */
int command_start(Sandbox *sandbox, const CommandSpec *spec, Command *command, Error *err);
int command_attach(Sandbox *sandbox, uint64_t pid, uint64_t offset, uint64_t flags, Command *command,
                   Error *err);

/* The first event is COMMAND_STARTED. Returns 1 until the last, and 0 with it. */
int command_next(Command *command, CommandEvent *ret, Error *err);

void command_close(Command *command);
#define _command_ _cleanup_(command_close)

int command_signal(Sandbox *sandbox, uint64_t pid, int signal, Error *err);
int command_resize(Sandbox *sandbox, uint64_t pid, TerminalSize size, Error *err);

/* How a process stands, from its fields: COMMAND_RUNNING or COMMAND_EXITED. */
CommandEvent command_outcome(Str fields);

/* A new object, of those that each of its commands has. */
json_t *command_variables(const Sandbox *sandbox);
