/* An agent's preset: a YAML file that says how to install, sign in and start one coding agent. Those in
 * agents/ are compiled into the program. docs/guides/coding-agents.md describes the keys.
 *
 * A parsed preset is a JSON object with the file's keys, whose types have been checked. */
#pragma once

#include "base/json.h"

enum {
    PRESET_MAX_SIZE = 256 * KIB,
    PRESET_MAX_NAME = 24,
};

/* Appends the text of the preset `name`: the user's, the host's or Airlock's own, in that order. A checkout
 * is never searched, since a preset chooses which of the user's credentials go where. Blocks. */
int agent_preset_read(const char *name, Buf *text, Error *err);

/* The caller owns the result. */
int agent_preset_parse(Str text, json_t **ret, Error *err);
