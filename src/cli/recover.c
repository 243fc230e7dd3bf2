/* `airlock recover`, and `doctor`'s check of whether it is needed. */
#include "cli/recover.h"

#include <sys/wait.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "launcher/confine.h"
#include "setup/host_checks.h"
#include "store/sandboxes.h"

enum {
    MAX_NAMED = 20
};

static int report(const json_t *problems, Error *note) {
    _buf_ Buf names = {};
    size_t count = 0;
    static const char *const kinds[] = {"unknown", "unreadable"};
    FOR_EACH(kind, kinds) {
        const json_t *ids = json_object_get(problems, *kind);
        for (size_t i = 0; i < json_array_size(ids) && count + i < MAX_NAMED; i++)
            buf_printf(&names, " %.20s", json_string_value(json_array_get(ids, i)));
        count += json_array_size(ids);
    }
    if (count == 0)
        return fine(note, "every sandbox's folder has a database record");
    return fail(note, ERR_DAMAGED,
                HOME_DATABASE " has no usable row for %zu in " HOME_SANDBOXES
                              ":%s%s; put the right database back, or run `sudo airlock recover`",
                count, buf_cstr(&names), count > MAX_NAMED ? " and more" : "");
}

static int report_without_server(uid_t owner, Error *note) {
    json_auto_t *problems = NULL;
    TRY(confine_as(owner, note));
    if (path_exists(HOME_DATABASE "-wal") && path_exists(HOME_DATABASE))
        return warning(note,
                       "the last server did not stop cleanly; run `sudo airlock ls`, and then this again");
    TRY(store_find_unknown(&problems, note));
    return report(problems, note);
}

/* The server wrote the database, so root does not parse it: a child with the server's uid does. */
static int check_in_child(uid_t owner, Error *note) {
    _close_pair_ int result[2] = {-1, -1};
    pid_t pid = pipe2(result, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(note, "cannot read " HOME_DATABASE);
    if (pid == 0) {
        int r = report_without_server(owner, note);
        write_all(result[1], str_from(note->message));
        _exit(r == CHECK_OK ? 0 : r == CHECK_WARNING ? 1 : 2);
    }
    _buf_ Buf text = {};
    int status = -1;
    fd_close(&result[1]);
    read_all(result[0], sizeof(note->message), &text);
    waitpid(pid, &status, 0);
    return fail(note,
                status == 0                  ? CHECK_OK
                : status == W_EXITCODE(1, 0) ? CHECK_WARNING
                                             : ERR_DAMAGED,
                "%s", buf_cstr(&text));
}

int check_records(Error *note) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *problems = NULL;
    struct stat state;
    if (geteuid() != 0 || stat(HOME_STATE, &state) < 0)
        return fine(note, geteuid() != 0 ? "only root can check them" : "none yet");
    if (client_connect_existing(&client, NULL) < 0)
        return check_in_child(state.st_uid, note);
    if (client_call(&client, "GET", "/v1/recovery", NULL, &problems, note) < 0)
        return CHECK_WARNING;
    return report(problems, note);
}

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
