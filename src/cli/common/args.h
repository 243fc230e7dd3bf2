/* The command line, described by tables. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

typedef struct {
    const char *name;
    char letter;
    const char *value; /* what to call it in help; NULL if the option takes none */
    const char *help;
} Option;

typedef struct Args Args;

typedef struct {
    const char *name;     /* one word or two */
    const char *operands; /* for help. "[X]" is optional, "X..." repeats, and "-- CMD..." takes the rest. */
    const char *summary, *example;
    const Option *options[8]; /* tables that end with an empty entry */

    /* Returns the exit status, or a negative errno. */
    int (*run)(const Args *args, Error *err);
    bool without_fibers; /* it forks processes that go on running our code */
} CliCommand;

struct Args {
    const CliCommand *command;
    Strv operands, rest;
    Strv names, values; /* of the options given, in order */
    bool wants_help;
};

/* `argv` begins after the command's name. */
int args_parse(const CliCommand *command, char **argv, Args *ret, Error *err);
void args_free(Args *args);

bool command_takes_rest(const CliCommand *command);

/* The last value given, "" for an option that takes none, or NULL. */
const char *args_get(const Args *args, const char *name);

/* Every value given. The caller frees the list. */
Strv args_all(const Args *args, const char *name);
