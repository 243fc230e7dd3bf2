#include "vault/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include "async/fiber.h"
#include "async/flush.h"
#include "base/fs.h"
#include "base/home.h"

const VaultFiles *vault_files = &home_files;

static Lock changing;

static char *folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return str_dup(slash ? (Str){path, (size_t)(slash - path)} : STR("."));
}

static int read_from_home(const char *path, Buf *out, Error *err) {
    int r = read_file(AT_FDCWD, path, MAX_VAULT_FILE, out);
    return r < 0 ? fail_code(err, r, "cannot read %s/%s", home_path(), path) : 0;
}

static int remove_from_home(const char *path, Error *err) {
    _free_ char *folder = folder_of(path);
    int r = unlink(path) < 0 ? negative_errno() : flush_path(folder);
    return r < 0 ? fail_code(err, r, "cannot remove %s/%s", home_path(), path) : 0;
}

static int make_folder_durably(const char *folder) {
    if (path_exists(folder))
        return 0;
    _free_ char *parent = folder_of(folder);
    return make_folder_durably(parent) ?: make_folder(AT_FDCWD, folder, 0700) ?: sync_path(parent);
}

typedef struct {
    const char *path;
    Str bytes;
} FileWrite;

static int write_now(void *argument) {
    const FileWrite *job = argument;
    _free_ char *folder = folder_of(job->path);
    TRY(path_exists(HOME_VAULT) ? make_folder_durably(folder) : -ENOENT);
    return write_file_atomically(job->path, job->bytes, 0600);
}

static int write_to_home(const char *path, Str bytes, Error *err) {
    int r = fiber_offload(write_now, &(FileWrite){path, bytes});
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), path) : 0;
}

static int list_in_home(const char *folder, Strv *names, Error *err) {
    int r = list_folder(AT_FDCWD, folder, names);
    return r < 0 && r != -ENOENT ? fail_code(err, r, "cannot list %s/%s", home_path(), folder) : 0;
}

/* The time is the mtime of an empty file. */
static void touch_in_home(const char *path) {
    _free_ char *folder = folder_of(path);
    if (utimensat(AT_FDCWD, path, NULL, 0) < 0 && make_folder(AT_FDCWD, folder, 0700) == 0)
        write_file(AT_FDCWD, path, STR(""), 0600);
}

static usec_t touched_in_home(const char *path) {
    struct stat status = {};
    stat(path, &status);
    return (usec_t)status.st_mtim.tv_sec * SEC + (usec_t)status.st_mtim.tv_nsec / 1000;
}

const VaultFiles home_files = {read_from_home, remove_from_home, write_to_home,
                               list_in_home,   touch_in_home,    touched_in_home};

int vault_file_exists(const char *path, Error *err) {
    _buf_ Buf unused = {};
    int r = vault_files->read(path, &unused, err);
    return r == -ENOENT ? 0 : r ?: 1;
}

int vault_lock(Error *err) {
    TRY(lock_acquire(&changing, NEVER));
    int r = vault_is_shared() ? vault_files->lock(err) : 0;
    if (r < 0)
        lock_release(&changing);
    return r ?: 1;
}

void vault_unlock(const bool *held) {
    if (vault_is_shared())
        vault_files->unlock();
    lock_release(&changing);
}

int vault_await_writes(usec_t deadline) {
    TRY(lock_acquire(&changing, deadline));
    lock_release(&changing);
    return 0;
}
