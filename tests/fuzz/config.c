/* config.yaml. */
#include "fuzz.h"

#include "config/config.h"

static void fuzz(Str input) {
    _config_ Config config = {};
    Error err = {};
    int r = config_parse(input, &config, &err);
    assert(r == 0 || (err.message[0] && !str_has_control(str_from(err.message))));
}
