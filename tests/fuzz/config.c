/* config.yaml, and policy files. */
#include "fuzz.h"

#include "config/config.h"
#include "config/policy_file.h"

static void fuzz(Str input) {
    _config_ Config config = {};
    Error err = {};
    json_auto_t *policy = NULL;
    if (policy_file_parse(input, NULL, &policy, &err) == 0) {
        _buf_ Buf text = {};
        json_auto_t *again = NULL;
        policy_file_write(&text, policy);
        policy_file_parse(buf_str(&text), NULL, &again, &err);
    }
    int r = config_parse(input, &config, &err);
    assert(r == 0 || (err.message[0] && !str_has_control(str_from(err.message))));
}
