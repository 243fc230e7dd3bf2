#include "setup/backup_archive.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/text.h"
#include "launcher/prepare_home.h"

enum {
    MAX_KEY_FILE = 4 * KIB
};

int backup_lock_home(const BackupOptions *options, Error *err) {
    TRY(options->stop_server(err));
    TRY(home_lock(err)); /* the descriptor stays open until we exit */
    return 0;
}

/* The caller frees it. */
static char *absolute_path(const char *path) {
    _free_ char *here = getcwd(NULL, 0);
    return *path == '/' || !here ? xstrdup(path) : xasprintf("%s/%s", here, path);
}

void backup_free(Backup *backup) {
    free(backup->path);
    free(backup->key_path);
    fd_close(&backup->stream.fd);
    backup_stream_free(&backup->stream);
    buf_free(&backup->start);
}

Backup backup_from(const BackupOptions *options, const char *stream_name) {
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

int backup_run_with_tar(Backup *backup, bool tar_writes, int (*work)(void *)) {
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

int backup_read_key(Backup *backup, int fd, Error *err) {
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
