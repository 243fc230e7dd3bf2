/* For api/e2b, until it lists processes through guest_client. */
#pragma once

#include "api/request.h"
#include "sandbox/command.h"

static inline void command_spec_free(CommandSpec *spec) {
    strv_free(&spec->argv);
}
#define _command_spec_ _cleanup_(command_spec_free)

#define v1_parse_terminal_size request_parse_terminal_size

static inline json_t *v1_describe_process(Str fields) {
    json_t *argv = json_array();
    for (Str rest = fields, argument; json_array_size(argv) < 64 && field_next(&rest, TAG_ARG, &argument);)
        json_array_append_new(argv, json_lossy(argument));
    return json_pack("{si, ss, so}", "pid", (int)(field_uint(fields, TAG_PID) & INT32_MAX), "state",
                     field_uint(fields, TAG_FLAGS) & FLAG_ENDED ? "exited" : "running", "argv", argv);
}
