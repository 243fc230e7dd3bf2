/* config.yaml, and policy files. */
#include "fuzz.h"

#include "config/config.h"
#include "config/policy_file.h"

static void fuzz(Str input) {
    _config_ Config config = {};
    Error err = {};
    json_auto_t *policy = NULL;
    policy_file_parse(input, &policy, &err);
    int r = config_parse(input, &config, &err);
    assert(r == 0 || (err.message[0] && !str_has_control(str_from(err.message))));
}
