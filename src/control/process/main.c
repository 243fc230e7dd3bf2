/* The entry point of airlock-control, which `airlock control` runs. */
#include <signal.h>

#include "base/json.h"
#include "base/log.h"
#include "control/import/import.h"
#include "control/process/supervisor.h"

int main(int argc, char **argv) {
    Error err = {};
    signal(SIGPIPE, SIG_IGN);
    json_setup();
    int r = argc > 3 && streq(argv[1], "serve")
                ? control_serve(*argv[2] ? argv[2] : NULL, *argv[3] ? argv[3] : NULL, &err)
            : argc > 2 && streq(argv[1], "import")
                ? control_import(argv[2], &err)
                : fail(&err, -EINVAL, "this program is for internal use; run `airlock control`");
    if (r < 0)
        log_line("%s", error_message(r, &err));
    return r < 0;
}
