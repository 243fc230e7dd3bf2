#include "setup/backup.h"

#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "async/fiber.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/sudo.h"
#include "base/text.h"
#include "crypto/primitives.h"
#include "launcher/jail.h"
#include "launcher/prepare_home.h"
#include "setup/backup_stream.h"
#include "store/state_folder.h"

#define UNPACK_FOLDER "restoring"
#define TAR_MAGIC "ustar"

enum {
    TAR_MAGIC_OFFSET = 257,
    MAX_KEY_FILE = 4 * KIB,
};

/* A restore moves these into place in order. The vault is last, because a home that has one counts as in
 * use: an interrupted restore can thus be repeated. */
static const char *const contents[] = {HOME_FORMAT,  HOME_CONFIG, HOME_IMAGES, HOME_FIRECRACKER,
                                       HOME_SOURCES, HOME_TLS,    HOME_STATE,  HOME_VAULT};

static int lock_home(const BackupOptions *options, const char *action, Error *err) {
    TRY(require_root(action, err));
    TRY(home_enter(err));
    TRY(options->stop_server(err));
    TRY(home_lock(err)); /* the descriptor stays open until we exit */
    return 0;
}

/* The caller frees it. */
static char *absolute_path(const char *path) {
    _free_ char *here = getcwd(NULL, 0);
    return *path == '/' || !here ? xstrdup(path) : xasprintf("%s/%s", here, path);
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

/* tar runs on one end of a pipe, while a thread works on the other. */
typedef struct {
    const char *name; /* of the backup, for messages */
    char *path;       /* NULL for stdin or stdout */
    char *key_path;
    BackupStream stream;
    Buf start; /* when restoring: the bytes read to recognise the format */

    Subprocess tar;
    int tar_end, our_end;
    int tar_result;
    Error tar_error;
} Backup;

static void backup_free(Backup *backup) {
    free(backup->path);
    free(backup->key_path);
    fd_close(&backup->stream.fd);
    backup_stream_free(&backup->stream);
    buf_free(&backup->start);
}

/* Call this before the working folder changes to the home, since the paths may be relative. */
static Backup backup_from(const BackupOptions *options, const char *stream_name) {
    const char *file = options->file;
    struct stat status;
    bool is_standard = streq(file, "-"), is_pipe = stat(file, &status) == 0 && S_ISFIFO(status.st_mode);
    _free_ char *key = is_standard || is_pipe ? xstrdup(BACKUP_KEY_FOR_PIPES) : xasprintf("%s.key", file);
    return (Backup){.name = is_standard ? stream_name : file,
                    .path = is_standard ? NULL : absolute_path(file),
                    .key_path = absolute_path(options->key_file ?: key),
                    .stream.fd = -1};
}

static void run_tar(void *argument) {
    Backup *backup = argument;
    backup->tar_result = subprocess_run(&backup->tar, &backup->tar_error);
    fd_close(&backup->tar_end);
}

/* Runs `work` on a thread while tar runs, and returns its result. Whichever finishes first closes its end
 * of the pipe, which stops the other. */
static int run_with_tar(Backup *backup, bool tar_writes, int (*work)(void *)) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return negative_errno();
    backup->tar_end = ends[tar_writes];
    backup->our_end = ends[!tar_writes];
    *(tar_writes ? &backup->tar.output_fd : &backup->tar.input_fd) = &backup->tar_end;
    backup->tar.timeout = DAY;

    _group_ FiberGroup group = {};
    fiber_spawn(&group, run_tar, backup);
    int r = fiber_offload(work, backup);
    fd_close(&backup->our_end);
    fiber_group_wait_below(&group, 1, NEVER);
    return r;
}

static int read_key(Backup *backup, int fd, Error *err) {
    _buf_ Buf text = {};
    if (fd == -ENOENT)
        return fail(err, fd, "the backup's key is not in %s; name its file with --key", backup->key_path);
    if (fd < 0)
        return fail_code(err, fd, "cannot read %s", backup->key_path);
    int r = text_read(fd, MAX_KEY_FILE, &text, err);
    if (r < 0 && r != -EFBIG)
        return fail_context(err, r, "cannot read %s", backup->key_path);
    if (r < 0 || backup_key_parse(buf_str(&text), backup->stream.key) < 0)
        return fail(err, -EINVAL, "%s is not a key that `airlock backup` wrote; name another file with --key",
                    backup->key_path);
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
    return read_key(backup, fd, err);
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

static int encrypt_archive(void *argument) {
    Backup *backup = argument;
    return backup_stream_encrypt(&backup->stream, backup->our_end);
}

/* Takes ownership of `fd`, which may be the error from a failed open. */
static int write_archive(Backup *backup, int fd, Error *err) {
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "tar", "--create", "--sparse", "--numeric-owner", "--file", "-", "--anchored");
    for (const char *const *path = store_disposable_paths; *path; path++)
        STRV_ADD(&argv, "--exclude", *path);
    FOR_EACH(name, contents)
        if (path_exists(*name))
            STRV_ADD(&argv, *name);
    backup->tar.argv = (const char *const *)argv.items;
    backup->stream.fd = fd;

    int r = fd < 0 ? fd : run_with_tar(backup, true, encrypt_archive);
    if (r >= 0 && backup->tar_result < 0)
        return fail(err, backup->tar_result, "%s", backup->tar_error.message);
    r = r ?: backup_stream_end(&backup->stream);
    return r < 0 ? fail_code(err, r, "cannot write to %s", backup->name) : 0;
}

static int write_to_file(Backup *backup, Error *err) {
    _free_ char *draft = xasprintf("%s.partial-%d", backup->path, getpid());
    int r = write_archive(backup, open_at(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_EXCL, 0600), err);
    if (r >= 0 && (r = rename_durably(draft, backup->path)) < 0)
        error_format_errno(err, r, "cannot write %s", backup->path);
    unlink(draft);
    return r;
}

static bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int write_backup(Backup *backup, bool is_pipe, Error *err) {
    if (is_same_file(backup->key_path, backup->path ?: fd_path(STDOUT_FILENO).text))
        return fail(err, -EINVAL, "the key needs a file of its own; name another with --key");
    if (!backup->path)
        return write_archive(backup, dup(STDOUT_FILENO), err);
    return is_pipe ? write_archive(backup, open_at(AT_FDCWD, backup->path, O_WRONLY, 0), err)
                   : write_to_file(backup, err);
}

int backup_create(const BackupOptions *options, Error *err) {
    _cleanup_(backup_free) Backup backup = backup_from(options, "stdout");
    struct stat status;
    bool is_pipe = backup.path && stat(backup.path, &status) == 0 && S_ISFIFO(status.st_mode);
    if (backup.path && !is_pipe && lstat(backup.path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "%s is not a plain file; name one, or - for stdout", backup.path);
    if (!backup.path && isatty(STDOUT_FILENO))
        return fail(err, -EINVAL, "a backup is not for a terminal; name a file, or pipe it to a command");
    TRY(lock_home(options, "`airlock backup`", err));
    if (!path_exists(HOME_VAULT))
        return fail(err, -ENOENT, "%s holds nothing yet; set AIRLOCK_HOME to the home that you mean",
                    home_path());
    TRY(check_nothing_runs(err));

    bool is_new_key = TRY(load_or_create_key(&backup, err));
    int r = write_backup(&backup, is_pipe, err);
    if (r < 0 && is_new_key)
        unlink(backup.key_path);
    TRY(r);
    log_line("wrote the backup to %s; it cannot be restored without the key in %s, so keep that safe, and "
             "elsewhere",
             backup.name, backup.key_path);
    return 0;
}

static int check_archive(const char *path, Error *err) {
    _buf_ Buf ours = {}, theirs = {};
    read_file(AT_FDCWD, HOME_FORMAT, KIB, &ours);
    if (read_file(AT_FDCWD, UNPACK_FOLDER "/" HOME_FORMAT, KIB, &theirs) < 0 ||
        !path_exists(UNPACK_FOLDER "/" HOME_VAULT))
        return fail(err, -EINVAL, "%s is not a whole backup; name a file that `airlock backup` wrote", path);
    if (!str_equal(buf_str(&ours), buf_str(&theirs)))
        return fail(err, -EPROTO, "%s was written by a newer Airlock; upgrade this one", path);
    return 0;
}

static int move_into_place(const char *name, Error *err) {
    _free_ char *from = xasprintf(UNPACK_FOLDER "/%s", name);
    if (!path_exists(from) || (streq(name, HOME_CONFIG) && path_exists(name)))
        return 0;
    int r = remove_tree(AT_FDCWD, name) ?: rename_durably(from, name);
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), name) : 0;
}

static bool is_encrypted(const Backup *backup) {
    return str_equal(buf_str(&backup->start), STR(BACKUP_FIRST_LINE));
}

/* The first release wrote plain tar files. */
static int open_backup(Backup *backup, bool has_named_key, Error *err) {
    int fd = backup->stream.fd =
        backup->path ? open_at(AT_FDCWD, backup->path, O_RDONLY, 0) : dup(STDIN_FILENO);
    int r = fd < 0 ? fd : read_up_to(fd, strlen(BACKUP_FIRST_LINE), &backup->start);
    if (r >= 0 && is_encrypted(backup)) {
        _close_ int key = open_at(AT_FDCWD, backup->key_path, O_RDONLY, 0);
        return read_key(backup, key, err);
    }
    if ((r = r ?: read_up_to(fd, TAR_MAGIC_OFFSET + strlen(TAR_MAGIC), &backup->start)) < 0)
        return fail_code(err, r, "cannot read %s", backup->name);

    Str start = buf_str(&backup->start);
    if (str_strip_prefix(&start, STR(BACKUP_FAMILY)))
        return fail(err, -EPROTO, "%s was written by a newer Airlock; upgrade this one", backup->name);
    if (!str_equal(str_skip(start, TAR_MAGIC_OFFSET), STR(TAR_MAGIC)))
        return fail(
            err, -EINVAL,
            "%s is not a backup; name a file that `airlock backup` wrote, and decompress it if need be",
            backup->name);

    /* A user who passes a key relies on it to authenticate the backup, so a plain tar file must not be
     * accepted silently. */
    return has_named_key ? fail(err, -EINVAL,
                                "%s is not encrypted; if it is an old backup that you trust, leave out --key",
                                backup->name)
                         : 0;
}

static int feed_tar(void *argument) {
    Backup *backup = argument;
    if (is_encrypted(backup))
        return backup_stream_decrypt(&backup->stream, backup->our_end);
    while (buf_len(&backup->start) > 0) {
        TRY(write_all(backup->our_end, buf_str(&backup->start)));
        buf_clear(&backup->start);
        TRY(read_up_to(backup->stream.fd, BACKUP_RECORD_SIZE, &backup->start));
    }
    return 0;
}

static int extract(Backup *backup, Error *err) {
    static const char *const argv[] = {
        "tar", "--extract", "--numeric-owner", "--file=-", "--directory", UNPACK_FOLDER, NULL};
    backup->tar.argv = argv;
    int r = run_with_tar(backup, false, feed_tar);
    if (r == ERR_UNAUTHENTICATED)
        return fail(err, r, "%s is not the key to %s; name the right one with --key", backup->key_path,
                    backup->name);
    if (r == -EBADMSG)
        return fail(err, r, "%s is damaged or cut off; use another copy", backup->name);
    if (r < 0 && r != -EPIPE)
        return fail_code(err, r, "cannot read %s", backup->name);
    return backup->tar_result < 0 ? fail(err, backup->tar_result, "%s", backup->tar_error.message) : 0;
}

static int unpack(Backup *backup, Error *err) {
    int r = remove_tree(AT_FDCWD, UNPACK_FOLDER) ?: make_folder(AT_FDCWD, UNPACK_FOLDER, 0700);
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", home_path());
    TRY(extract(backup, err));
    TRY(check_archive(backup->name, err));
    _close_ int folder = open_folder(AT_FDCWD, UNPACK_FOLDER);
    if (syncfs(folder) < 0)
        return fail_errno(err, "cannot write to %s", home_path());
    FOR_EACH(name, contents)
        TRY(move_into_place(*name, err));
    return 0;
}

int backup_restore(const BackupOptions *options, Error *err) {
    _cleanup_(backup_free) Backup backup = backup_from(options, "stdin");
    TRY(lock_home(options, "`airlock restore`", err));
    if (path_exists(HOME_VAULT) || (path_exists(HOME_STATE) && !path_exists(UNPACK_FOLDER)))
        return fail(err, -EEXIST, "%s is in use already; move it aside, or set AIRLOCK_HOME to a new folder",
                    home_path());
    TRY(open_backup(&backup, options->key_file, err));
    int r = unpack(&backup, err);
    remove_tree(AT_FDCWD, UNPACK_FOLDER);
    return r;
}
