/* `airlock recover`. */
#include "async/subprocess.h"
#include "cli/commands.h"
#include "cli/common/print.h"

static int recover(const Args *args, Error *err) {
    json_auto_t *reply = NULL;
    TRY(api_call("POST", "/v1/recovery", json_object(), &reply, err));
    print_list(args, json_object_get(reply, "sandboxes"), ARGV("id", "name", "tenant", "state", "reason"));
    return 0;
}

const CliCommand recover_command = {
    .name = "recover",
    .operands = "",
    .summary = "Rebuild lost database records from the sandboxes' folders",
    .example = "sudo airlock recover",
    .options = {json_options},
    .run = recover,
};
