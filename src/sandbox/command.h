/* Starts commands with a sandbox's default user and variables, and records them in its audit log. */
#pragma once

#include "guest_client/command.h"
#include "sandbox/sandbox.h"

/* The spec's `env` is added to the sandbox's variables, and its `user` may be NULL. Yields. */
int command_start(Sandbox *sandbox, const CommandSpec *spec, Command *command, Error *err);

/* A new object with the variables that every command gets. */
json_t *command_variables(const Sandbox *sandbox);

/* Its first step. It merges the command's variables into `env`, which `*ret` borrows, as it does `user`.
 * `*record` gets the fields for the audit log. Does not yield. */
int command_complete(const CommandSpec *spec, json_t *env, const char *user, CommandSpec *ret,
                     json_t **record, Error *err);
