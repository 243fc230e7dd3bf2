/* `airlock backup` and `airlock restore`. The work is in setup/backup.c. */
#include "setup/backup.h"

#include <stdlib.h>

#include "cli/commands.h"
#include "client/client.h"

/* The next command starts another. A server that the operator started is left alone, and the home's lock then
 * fails. */
static int stop_background_server(Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    unsetenv("AIRLOCK_URL");
    unsetenv("AIRLOCK_API_KEY");
    return client_connect_existing(&client, NULL) == 0 && client.is_background
               ? client_stop_server(&client, err)
               : 0;
}

static BackupOptions options_from(const Args *args) {
    return (BackupOptions){args->operands.items[0], args_get(args, "key"), stop_background_server};
}

static int back_up(const Args *args, Error *err) {
    const BackupOptions options = options_from(args);
    return backup_create(&options, err);
}

static int restore(const Args *args, Error *err) {
    const BackupOptions options = options_from(args);
    return backup_restore(&options, err);
}

static const Option key_options[] = {
    {"key", 0, "KEY", "the key's file (default: FILE.key, or " BACKUP_KEY_FOR_PIPES " for a pipe)"}, {}};

const CliCommand backup_commands[] = {
    {
        .name = "backup",
        .operands = "FILE",
        .summary = "Write the whole home to an encrypted file, or - for stdout, and its key to another",
        .example = "sudo airlock backup /srv/backups/airlock.backup --key /root/airlock-backup.key",
        .options = {key_options},
        .run = back_up,
    },
    {
        .name = "restore",
        .operands = "FILE",
        .summary = "Fill a new home from a backup file, or - for stdin",
        .example = "sudo airlock restore /srv/backups/airlock.backup --key /root/airlock-backup.key",
        .options = {key_options},
        .run = restore,
    },
    {},
};
