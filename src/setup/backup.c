#include "setup/backup.h"

#include <libgen.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/sudo.h"
#include "crypto/primitives.h"
#include "image/template.h"
#include "launcher/jail.h"
#include "store/backups.h"
#include "store/state_folder.h"

#define SMALL_FILES_TIMEOUT (10 * MINUTE)

enum {
    TAR_END_SIZE = 2 * 512,
    MAX_MASTER_KEY_FILE = 64 * KIB,
    MAX_VAULT_ATTEMPTS = 5,
};

typedef struct {
    Backup backup;
    const BackupServer *server;
    json_t *staged; /* NULL if there is no server */
    bool is_finished;
} Job;

static void job_free(Job *job) {
    backup_free(&job->backup);
    json_decref(job->staged);
}

static int check_nothing_runs(Error *err) {
    _strv_ Strv ids = {};
    jails_list(&ids);
    if (ids.count > 0)
        return fail(
            err, -EBUSY,
            "the sandbox %s%s is in memory, so its disk is changing; run `airlock suspend` on each first",
            ids.items[0], ids.count > 1 ? ", among others," : "");
    return 0;
}

/* An existing key is never replaced, since earlier backups need it. It is refused if another user owns it
 * or can read it, because that user could then read the backup. */
static int reuse_key(Backup *backup, Error *err) {
    const FileOwner *caller = sudo_caller();
    _close_ int fd = open_at(AT_FDCWD, backup->key_path, O_RDONLY, 0);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 &&
        ((status.st_uid != 0 && (!caller || status.st_uid != caller->uid)) || status.st_mode & S_IRWXO))
        return fail(err, -EPERM,
                    "%s is open to other users; make it yours with mode 600, or name a new file with --key",
                    backup->key_path);
    return backup_read_key(backup, fd, err);
}

/* Returns 1 if it created the key. A new key is flushed to disk before anything is encrypted with it. */
static int load_or_create_key(Backup *backup, Error *err) {
    _close_ int fd = open_at(AT_FDCWD, backup->key_path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd == -EEXIST)
        return reuse_key(backup, err);

    _free_ char *copy = xstrdup(backup->key_path);
    _buf_ Buf text = {};
    random_fill(backup->stream.key, sizeof(backup->stream.key));
    backup_key_format(backup->stream.key, &text);
    int r = fd < 0 ? fd : write_all(fd, buf_str(&text)) ?: sync_path(backup->key_path) ?: sync_path(dirname(copy));
    if (r < 0 && fd >= 0)
        unlink(backup->key_path);
    return r < 0 ? fail(err, r, "cannot write the key to %s: %s; name another file with --key",
                        backup->key_path, error_text(r))
                 : 1;
}

static void begin_command(Strv *argv) {
    STRV_ADD(argv, "tar", "--create", "--sparse", "--numeric-owner", "--file", "-", "--anchored",
             "--no-wildcards");
}

static void add_existing(Strv *argv, const char *const *paths) {
    for (; *paths; paths++)
        if (path_exists(*paths))
            STRV_ADD(argv, *paths);
}

static void exclude_images(Strv *argv, const json_t *templates) {
    for (size_t i = 0; i < json_array_size(templates); i++)
        strv_addf(argv, "--exclude=" HOME_TEMPLATES "/%s/" TEMPLATE_IMAGE,
                  json_string_value(json_array_get(templates, i)) ?: "");
}

/* The small files are read at once, and into memory, since the vault goes on changing. Each of its files is
 * replaced whole, so they fit together unless the master key is changed meanwhile. The end of this archive is
 * cut off, for the next to continue it. */
static int archive_small_files(Job *job, Error *err) {
    Buf *out = &job->backup.start;
    _strv_ Strv argv = {};
    begin_command(&argv);
    STRV_ADD(&argv, "--blocking-factor=1");
    add_existing(&argv, ARGV(HOME_FORMAT, HOME_CONFIG, HOME_VAULT, HOME_SOURCES, HOME_TLS));
    for (unsigned attempt = 0; attempt < MAX_VAULT_ATTEMPTS; attempt++) {
        _buf_ Buf before = {}, afterwards = {}, archive = {};
        read_file(AT_FDCWD, HOME_MASTER_KEY, MAX_MASTER_KEY_FILE, &before);
        TRY(subprocess_run(&(Subprocess){.argv = (const char *const *)argv.items,
                                         .output = &archive,
                                         .timeout = SMALL_FILES_TIMEOUT,
                                         .may_exit_with_1 = true},
                           err));
        read_file(AT_FDCWD, HOME_MASTER_KEY, MAX_MASTER_KEY_FILE, &afterwards);
        if (str_equal(buf_str(&before), buf_str(&afterwards))) {
            buf_append(out,
                       str_head(buf_str(&archive), buf_len(&archive) - MIN(buf_len(&archive), TAR_END_SIZE)));
            return 0;
        }
    }
    return fail(err, -EAGAIN, "the master key keeps changing; try again when its rotation is over");
}

/* Without a server, the work filesystem is taken whole, but only if some guest's disk may be nowhere else. */
static void add_state_as_it_is(Strv *argv) {
    bool needs_work = store_may_have_unsaved_disks();
    for (const char *const *path = store_disposable_paths; *path; path++)
        if (!needs_work || !streq(*path, HOME_WORK))
            STRV_ADD(argv, "--exclude", *path);
    add_existing(argv, needs_work ? ARGV(HOME_STATE, HOME_WORK_IMAGE) : ARGV(HOME_STATE));
}

static int encrypt_archive(void *argument) {
    Backup *backup = argument;
    return backup_stream_encrypt(&backup->stream, buf_str(&backup->start), backup->our_end);
}

/* Takes ownership of `fd`, which may be the error from a failed open.
 *
 * tar exits with 1 if a file's ctime changes, as it does whenever a sandbox links an image. No content
 * changes, and the server vouches for its folder before the last record makes the backup complete. */
static int write_archive(Job *job, int fd, Error *err) {
    Backup *backup = &job->backup;
    const char *id = json_text(job->staged, "id");
    _strv_ Strv argv = {};
    backup->stream.fd = fd;
    TRY(archive_small_files(job, err));
    begin_command(&argv);
    exclude_images(&argv, json_object_get(job->staged, "stored_templates"));
    add_existing(&argv, ARGV(HOME_IMAGES, HOME_FIRECRACKER));

    /* The server owns this path, and must not lead root elsewhere by a link. */
    _close_ int staged = job->staged ? open_beneath(AT_FDCWD, backup_staging_folder(id).path, O_PATH) : -1;
    if (job->staged && staged < 0)
        return fail_code(err, staged, "cannot open the server's copy of its state");
    if (job->staged)
        STRV_ADD(&argv, "--directory", fd_folder_for_child(staged).text, HOME_STATE);
    else
        add_state_as_it_is(&argv);
    STRV_ADD(&argv, "--files-from=/dev/null"); /* so that an empty list is no error */
    backup->tar = (Subprocess){.argv = (const char *const *)argv.items, .may_exit_with_1 = true};

    int r = fd < 0 ? fd : backup_run_with_tar(backup, true, encrypt_archive);
    if (r >= 0 && backup->tar_result < 0)
        return fail(err, backup->tar_result, "%s", backup->tar_error.message);
    if (r >= 0 && job->staged) {
        job->is_finished = true;
        TRY(job->server->finish(job->server->context, id, err));
    }
    r = r ?: backup_stream_end(&backup->stream);
    return r < 0 ? fail_code(err, r, "cannot write to %s", backup->name) : 0;
}

static int write_to_file(Job *job, Error *err) {
    const Backup *backup = &job->backup;
    _free_ char *draft = xasprintf("%s.partial-%d", backup->path, getpid());
    int r = write_archive(job, open_at(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_EXCL, 0600), err);
    if (r >= 0 && (r = rename_durably(draft, backup->path)) < 0)
        error_format_errno(err, r, "cannot write %s", backup->path);
    unlink(draft);
    return r;
}

static bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int write_backup(Job *job, bool is_pipe, Error *err) {
    const Backup *backup = &job->backup;
    if (!backup->path)
        return write_archive(job, dup(STDOUT_FILENO), err);
    return is_pipe ? write_archive(job, open_at(AT_FDCWD, backup->path, O_WRONLY, 0), err)
                   : write_to_file(job, err);
}

static int prepare(Job *job, const BackupOptions *options, Error *err) {
    TRY(job->server->stage(job->server->context, &job->staged, err));
    if (job->staged)
        return is_backup_id(json_text(job->staged, "id"))
                   ? 0
                   : fail(err, -EPROTO, "the server has not named the backup; try again");
    TRY(backup_lock_home(options, err));
    return check_nothing_runs(err);
}

static int encrypt_with_key(Job *job, const BackupOptions *options, bool is_pipe, Error *err) {
    const Backup *backup = &job->backup;
    if (is_same_file(backup->key_path, backup->path ?: fd_path(STDOUT_FILENO).text))
        return fail(err, -EINVAL, "the key needs a file of its own; name another with --key");
    _close_ int lock = open_at(AT_FDCWD, HOME_SETUP_LOCK, O_RDWR | O_CREAT, 0600);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(err, "cannot lock %s", home_path());
    TRY(prepare(job, options, err));
    return write_backup(job, is_pipe, err);
}

static void say_what_it_needs(const Job *job) {
    log_line("wrote the backup to %s; it cannot be restored without the key in %s, so keep that safe, and "
             "elsewhere",
             job->backup.name, job->backup.key_path);
    if (json_is_true(json_object_get(job->staged, "needs_store")))
        log_line(
            "it needs objects in the store, which are kept until `airlock backups --forget %s`, or its --ttl",
            json_text(job->staged, "id"));
    else if (!job->staged && store_is_in_use())
        log_line("it needs objects in the store, and nothing keeps those for it; make another when the "
                 "server runs");
}

int backup_create(const BackupOptions *options, const BackupServer *server, Error *err) {
    _cleanup_(job_free) Job job = {backup_from(options, "stdout"), server};
    Backup *backup = &job.backup;
    struct stat status;
    bool is_pipe = backup->path && stat(backup->path, &status) == 0 && S_ISFIFO(status.st_mode);
    if (backup->path && !is_pipe && lstat(backup->path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "%s is not a plain file; name one, or - for stdout", backup->path);
    if (!backup->path && isatty(STDOUT_FILENO))
        return fail(err, -EINVAL, "a backup is not for a terminal; name a file, or pipe it to a command");
    TRY(require_root("`airlock backup`", err));
    TRY(home_enter(err));
    if (!path_exists(HOME_VAULT))
        return fail(err, -ENOENT, "%s holds nothing yet; set AIRLOCK_HOME to the home that you mean",
                    home_path());

    bool is_new_key = TRY(load_or_create_key(backup, err));
    int r = encrypt_with_key(&job, options, is_pipe, err);
    if (r < 0 && is_new_key)
        unlink(backup->key_path);
    if (r < 0 && job.is_finished)
        server->forget(server->context, json_text(job.staged, "id"));
    TRY(r);
    say_what_it_needs(&job);
    return 0;
}
