/* Commands as /v1 spells them, for both the streamed routes and the terminal. */
#pragma once

#include "sandbox/command.h"

/* From the body of an exec request. */
int v1_parse_command(json_t *body, CommandSpec *spec, Error *err);
void command_spec_free(CommandSpec *spec);
#define _command_spec_ _cleanup_(command_spec_free)

int v1_parse_terminal_size(json_t *size, TerminalSize *ret, Error *err);
int v1_check_signal(int signal, Error *err);

json_t *v1_describe_event(const Command *command, const CommandEvent *event);
json_t *v1_describe_process(Str fields);
