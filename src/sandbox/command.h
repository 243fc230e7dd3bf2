/* Starts commands with a sandbox's default user and variables, and records them in its audit log. */
#pragma once

#include "guest_client/command.h"
#include "sandbox/sandbox.h"

/* The spec's `env` is added to the sandbox's variables, and its `user` may be NULL. Yields. */
int command_start(Sandbox *sandbox, const CommandSpec *spec, Command *command, Error *err);

/* A new object with the variables that every command gets. */
json_t *command_variables(const Sandbox *sandbox);
