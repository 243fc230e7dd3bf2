/* `airlock backup`, `backups` and `restore`. The work is in setup/backup.c and setup/restore.c. */
#include "setup/backup.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "client/autostart.h"
#include "setup/restore.h"

/* These commands are about this host's home, whichever server the environment names. */
static void use_local_server(void) {
    unsetenv("AIRLOCK_URL");
    unsetenv("AIRLOCK_API_KEY");
}

/* The next command starts another. A server that the operator started is left alone, and the home's lock then
 * fails. */
static int stop_background_server(Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    use_local_server();
    return client_connect_existing(&client, NULL) == 0 && client.is_background
               ? client_stop_server(&client, err)
               : 0;
}

static BackupOptions options_from(const Args *args) {
    return (BackupOptions){args->operands.items[0], args_get(args, "key"), stop_background_server};
}

/* The server keeps its folder for as long as `client` stays connected. */
typedef struct {
    const Args *args;
    ApiClient client;
} Session;

static int await_staged(ApiClient *client, json_t **ret, Error *err) {
    for (;;) {
        json_auto_t *event = NULL;
        if (TRY(client_read_line(client, &event, err)) == 0)
            return client_connection_lost(0, err);
        if (streq(json_text(event, "event"), "transfer"))
            print_transfer(event);
        if (streq(json_text(event, "event"), "staged")) {
            print_warnings(event);
            *ret = TAKE(event);
            return 0;
        }
    }
}

static int stage(void *context, json_t **ret, Error *err) {
    Session *session = context;
    json_auto_t *request = json_object();
    if (args_get(session->args, "offline"))
        return 0;
    use_local_server();
    TRY(option_to_text(session->args, "ttl", request, "ttl", err));
    int r = client_connect(&session->client, err);
    if (r < 0 && r != -ECANCELED && !home_lock_holder()) {
        log_line("the home is backed up as it is, since its server cannot start: %s", err->message);
        return 0;
    }
    TRY(r);
    r = client_send_json(&session->client, "POST", "/v1/backups", TAKE(request), err);
    if (r == -ENOENT && strstr(err->message, "/v1/backups"))
        return fail(err, r, "the running server is of an earlier release; restart it, or add --offline");
    TRY(r);
    return await_staged(&session->client, ret, err);
}

static int call_running_server(const char *method, const char *pattern, const char *id, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path(pattern, id);
    if (client_connect_existing(&client, err) < 0)
        return fail(err, -ECONNRESET, "the server has stopped in the middle of the backup; try again");
    return client_call(&client, method, path, NULL, NULL, err);
}

/* The first request ends once the server has deleted its folder. */
static int finish(void *context, const char *id, Error *err) {
    Session *session = context;
    TRY(call_running_server("POST", "/v1/backups/{}/finish", id, err));
    client_read_json(&session->client, NULL, NULL);
    return 0;
}

static void forget(void *unused, const char *id) {
    call_running_server("DELETE", "/v1/backups/{}", id, &(Error){});
}

static int back_up(const Args *args, Error *err) {
    const BackupOptions options = options_from(args);
    Session session = {args, API_CLIENT_CLOSED};
    if (args_get(args, "offline") && args_get(args, "ttl"))
        return fail(err, -EINVAL,
                    "only a server can keep objects for a backup; leave out --offline or --ttl");
    int r = backup_create(&options, &(BackupServer){&session, stage, finish, forget}, err);
    client_close(&session.client);
    return r;
}

static int list_or_forget(const Args *args, Error *err) {
    _strv_ Strv unwanted = args_all(args, "forget");
    json_auto_t *reply = NULL;
    if (unwanted.count > 0)
        return api_delete_each("/v1/backups/{}", &unwanted, err);
    TRY(api_call("GET", "/v1/backups", NULL, &reply, err));
    print_list(args, json_object_get(reply, "backups"), ARGV("id", "created", "expires", "bytes"));
    return 0;
}

static int restore(const Args *args, Error *err) {
    bool takes_over = args_get(args, "take-over");
    if (args->operands.count > 0) {
        const BackupOptions options = options_from(args);
        TRY(backup_restore(&options, err));
    } else if (!takes_over) {
        return fail(err, -EINVAL, "FILE is missing; see `airlock restore --help`");
    }
    if (!takes_over)
        return 0;
    TRY(restored_home_take_over(err));
    log_line("this home takes over its store when its server next starts");
    return 0;
}

static const Option key_options[] = {
    {"key", 0, "KEY", "the key's file (default: FILE.key, or " BACKUP_KEY_FOR_PIPES " for a pipe)"}, {}};

const CliCommand backup_commands[] = {
    {
        .name = "backup",
        .operands = "FILE",
        .summary = "Write the whole home to an encrypted file, or - for stdout, and its key to another",
        .example = "sudo airlock backup /srv/backups/airlock.backup --key /root/airlock-backup.key",
        .options = {key_options,
                    (const Option[]){
                        {"ttl", 0, "DURATION",
                         "with a store: forget the backup after this long, such as 30d (default: never)"},
                        {"offline", 0, NULL,
                         "use no server, and take the home as it is; nothing may be running"},
                        {}}},
        .run = back_up,
    },
    {
        .name = "backups",
        .operands = "",
        .summary = "List the backups whose objects are kept in the store, or forget some",
        .example = "sudo airlock backups --forget 3f9c2a71d0be",
        .options = {json_options,
                    (const Option[]){{"forget", 0, "BACKUP",
                                      "let the store delete what only this backup needs; repeatable"},
                                     {}}},
        .run = list_or_forget,
    },
    {
        .name = "restore",
        .operands = "[FILE]",
        .summary = "Fill a new home from a backup file, or - for stdin",
        .example = "sudo airlock restore /srv/backups/airlock.backup --key /root/airlock-backup.key",
        .options = {key_options, (const Option[]){{"take-over", 0, NULL,
                                                   "own all that is in the store, as the original home is "
                                                   "gone; needs no FILE if the home is restored already"},
                                                  {}}},
        .run = restore,
    },
    {},
};
