#include "setup/restore.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/backups.h"

#define UNPACK_FOLDER "restoring"
#define TAR_MAGIC "ustar"

enum {
    TAR_MAGIC_OFFSET = 257
};

/* These are moved into place in order. The vault is last, because a home that has one counts as in use: an
 * interrupted restore can thus be repeated. */
static const char *const contents[] = {HOME_CONFIG, HOME_IMAGES,     HOME_FIRECRACKER, HOME_SOURCES,
                                       HOME_TLS,    HOME_WORK_IMAGE, HOME_STATE,       HOME_VAULT};

static int check_archive(const char *path, Error *err) {
    _buf_ Buf theirs = {};
    if (read_file(AT_FDCWD, UNPACK_FOLDER "/" HOME_FORMAT, KIB, &theirs) < 0 ||
        !path_exists(UNPACK_FOLDER "/" HOME_VAULT))
        return fail(err, -EINVAL, "%s is not a whole backup; name a file that `airlock backup` wrote", path);
    if (!home_format_is_known(buf_str(&theirs)))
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
        return backup_read_key(backup, key, err);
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
    int r = backup_run_with_tar(backup, false, feed_tar);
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
    TRY(home_upgrade(err));
    FOR_EACH(name, contents)
        TRY(move_into_place(*name, err));
    return 0;
}

int backup_restore(const BackupOptions *options, Error *err) {
    _backup_ Backup backup = backup_from(options, "stdin");
    TRY(require_root("`airlock restore`", err));
    TRY(home_enter(err));
    TRY(backup_lock_home(options, err));
    if (path_exists(HOME_VAULT) || (path_exists(HOME_STATE) && !path_exists(UNPACK_FOLDER)))
        return fail(err, -EEXIST, "%s is in use already; move it aside, or set AIRLOCK_HOME to a new folder",
                    home_path());
    TRY(open_backup(&backup, options->key_file, err));
    int r = unpack(&backup, err);
    remove_tree(AT_FDCWD, UNPACK_FOLDER);
    return r;
}

int restored_home_take_over(Error *err) {
    TRY(require_root("`airlock restore`", err));
    TRY(home_enter(err));
    if (!path_exists(HOME_VAULT))
        return fail(err, -ENOENT, "%s holds nothing yet; name the backup to restore", home_path());
    return take_over_request(err);
}
