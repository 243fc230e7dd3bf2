/* The command line. Each command is a CliCommand table, from which come its parsing, its --help, its man page
 * and its shell completion. */
#pragma once

#include "base/json.h"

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
    bool without_fibers; /* it runs outside the event loop, as it forks without exec */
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

/* Whether its operands end with "-- CMD...". */
bool command_takes_rest(const CliCommand *command);

/* The last value given, "" for an option that takes none, or NULL. */
const char *args_get(const Args *args, const char *name);

/* Every value given. The caller frees the list. */
Strv args_all(const Args *args, const char *name);

/* These copy an option into a request's JSON: each sets `key` in `object` if the option was given. */
int option_to_text(const Args *args, const char *option, json_t *object, const char *key, Error *err);
int option_to_number(const Args *args, const char *option, json_t *object, const char *key, Error *err);
int option_to_pairs(const Args *args, const char *option, json_t *object, const char *key, Error *err);

/* Appends to the array that `key` already holds. */
int option_to_list(const Args *args, const char *option, json_t *object, const char *key, Error *err);

/* A JSON array of `items`, which must be UTF-8. `what` names one of them in the error. */
int text_list(const Strv *items, const char *what, json_t **ret, Error *err);
