/* An agent's preset. */
#include "fuzz.h"

#include "cli/agent/preset.h"

static void fuzz(Str input) {
    json_auto_t *preset = NULL;
    Error err = {};
    if (agent_preset_parse(input, &preset, &err) < 0)
        assert(err.message[0] && !str_has_control(str_from(err.message)));
    else
        assert(json_is_string(json_array_get(json_object_get(preset, "command"), 0)));
}
