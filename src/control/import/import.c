#include "control/import/import.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/text.h"
#include "config/membership.h"
#include "control/import/export.h"
#include "control/import/objects.h"
#include "control/import/rows.h"
#include "control/import/seal.h"
#include "control/import/vault.h"
#include "control/migrations.h"
#include "crypto/primitives.h"
#include "launcher/prepare_home.h"
#include "vault/ca.h"
#include "vault/master_key.h"

#define UNIT_KEY "/etc/airlock/key" /* which airlock-control.service passes to its server */
#define LOCK_TIMEOUT (30 * SEC)
#define COMMIT_TIMEOUT (1 * HOUR)

/* What one of the two homes is set up with. */
typedef struct {
    char *path;
    Buf text;
    Config config;
    MasterKey key;
    Mover mover;
} Side;

typedef struct {
    Side fleet, home;
    uid_t control_user;
    int lock;
    bool is_sealed;
    Error *err;
} Import;

static void side_free(Side *side) {
    mover_stop(&side->mover);
    explicit_bzero(&side->key, sizeof(side->key));
    config_free(&side->config);
    buf_free(&side->text);
    free(side->path);
}

static void import_free(Import *import) {
    side_free(&import->fleet);
    side_free(&import->home);
    fd_close(&import->lock);
}

/* Root acts on these settings, and the control server's user could have replaced the file. */
static int read_roots_config(Buf *out, Error *err) {
    _close_ int file = open_beneath(AT_FDCWD, HOME_CONFIG, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (file == -ENOENT)
        return 0;
    if (fstat(file, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != 0 ||
        status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(
            err, -EPERM,
            "%s/" HOME_CONFIG
            " can be changed by others than root; check it, and run `chown root` and `chmod go-w` on it",
            home_path());
    return text_read_file(fd_path(file).text, 1 * MIB, out, err);
}

/* It is of the home that is the working folder. */
static int side_read(Side *side, bool with_own_key, Error *err) {
    _cleanup_(mapping_free) Str given = {};
    TRY(with_own_key ? config_read(&side->text, err) : read_roots_config(&side->text, err));
    TRY(config_parse(buf_str(&side->text), &side->config, err));
    if (!with_own_key && !side->config.master_key && path_exists(UNIT_KEY))
        side->config.master_key = xstrdup(UNIT_KEY);
    _close_ int keys = TRY(master_keys_read(&side->config, err));
    TRY(memfd_map(keys, &given));
    return master_key_peek(given, with_own_key, &side->key, err);
}

/* home_enter() would write there, and would refuse a home that is not root's. */
static int read_fleet(Import *import, Error *err) {
    Side *fleet = &import->fleet;
    struct stat status;
    if (!(fleet->path = realpath(home_path(), NULL)) || chdir(fleet->path) < 0 || stat(".", &status) < 0)
        return fail(err, -ENOENT, "there is no %s; set AIRLOCK_HOME to a control server's home", home_path());
    import->control_user = status.st_uid;
    TRY(side_read(fleet, false, err));
    if (!fleet->config.database || !fleet->config.store.bucket || fleet->key.count == 0)
        return fail(
            err, -EINVAL,
            "%s/" HOME_CONFIG
            " lacks database, master_key or an s3:// store; set AIRLOCK_HOME to a control server's home",
            fleet->path);
    return 0;
}

static int enter_home(Import *import, Error *err) {
    Side *home = &import->home;
    if (chdir(home->path) < 0 || setenv("AIRLOCK_HOME", home->path, 1) < 0)
        return fail_errno(err, "cannot enter %s", home->path);
    if (home_is_node() || !path_exists(CA_FILE))
        return fail(err, -EINVAL, "%s is not the home of a single machine; name one, such as " DEFAULT_HOME,
                    home->path);
    int r = home_enter(err);
    import->is_sealed = r == HOME_IS_SEALED;
    TRY(import->is_sealed ? 0 : r);
    *err = (Error){};
    if ((import->lock = home_lock(err)) == -EBUSY)
        return fail(
            err, -EBUSY,
            "a server is running for %s; stop it with `sudo AIRLOCK_HOME=\"%s\" airlock shutdown --suspend`",
            home->path, home->path);
    TRY(import->lock);
    return side_read(home, true, err);
}

/* The database may know its clients by their users, and the control server has to own the tables. */
static int connect_as(uid_t user, Postgres *database, PgSession **ret, Error *err) {
    if (seteuid(user) < 0)
        return fail_errno(err, "cannot act as the owner of the control server's home");
    int r = migrations_apply(database, err) ?: pg_session_open(database, ret, err);
    return seteuid(0) < 0 ? fail_errno(err, "cannot become root again") : r;
}

/* A commit that fails may still have happened, so the seal stays until another run has found out. */
static int commit(PgSession *session, Str records, const json_t *vault, Error *err) {
    RandomHex id = random_hex(16);
    TRY(seal_prepare(session, id.text, err));
    TRY(pg_session_run(session, "BEGIN", LOCK_TIMEOUT, err));
    TRY(rows_add(session, records, vault, err));
    TRY(seal_close(session, id.text, err));
    if (pg_session_run(session, "COMMIT", COMMIT_TIMEOUT, err) < 0)
        return fail_context(err, ERR_UNAVAILABLE, "the import may not be complete, so run it again");
    return 0;
}

/* The vault is read twice: first to refuse early, and again since the export may add a tenant's key. */
static int move_home(Import *import, PgSession *session, Error *err) {
    Side *home = &import->home, *fleet = &import->fleet;
    json_auto_t *trial = NULL, *vault = NULL;
    _cleanup_(export_close) Str records = {};
    TRY(rows_check_empty(session, err));
    TRY(vault_reencrypt(&home->key, &fleet->key, &trial, err));
    TRY(mover_check(&fleet->mover, err));

    log_line("preparing the saves and images of %s", home->path);
    TRY(export_make(import->lock, &records, err));
    TRY(vault_reencrypt(&home->key, &fleet->key, &vault, err));
    TRY(objects_copy(records, &home->mover, &fleet->mover, err));
    TRY(commit(session, records, vault, err));
    log_line("%s is in the fleet now, and is closed; start the control servers, and join the nodes",
             home->path);
    return 0;
}

static int run(void *argument) {
    Import *import = argument;
    Error *err = import->err;
    _cleanup_(postgres_freep) Postgres *database = NULL;
    _pg_session_ PgSession *session = NULL;
    TRY(postgres_new(import->fleet.config.database, 1, &database, err));
    TRY(connect_as(import->control_user, database, &session, err));
    TRY(pg_session_run(session, "SELECT pg_advisory_lock(hashtext('airlock'), hashtext('vault'))",
                       LOCK_TIMEOUT, err));
    if (!import->is_sealed || !TRY(seal_resolve(session, err)))
        return move_home(import, session, err);
    log_line("%s is in the fleet already", import->home.path);
    return 0;
}

static int start_mover(Side *side, const char *name, Error *err) {
    return side->config.store.location
               ? mover_start(&side->mover, name, side->path, buf_str(&side->text), &side->config, err)
               : 0;
}

int control_import(const char *home, Error *err) {
    _cleanup_(import_free) Import import = {.lock = -1, .err = err};
    prctl(PR_SET_DUMPABLE, 0);
    TRY(require_root("`airlock control --import`", err));
    if (!(import.home.path = realpath(home, NULL)))
        return fail(err, -ENOENT, "there is no %s; name the home to import, such as " DEFAULT_HOME, home);
    TRY(read_fleet(&import, err));
    TRY(enter_home(&import, err));
    TRY(start_mover(&import.fleet, "fleet", err));
    TRY(start_mover(&import.home, "home", err));
    return fiber_main(run, &import);
}
