#include "workspace/tree_files.h"

#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"

enum {
    BLOCK_SIZE = 64 * KIB
};

void tree_files_add(TreeFiles *files, const char *top, const char *path, const struct stat *status) {
    ARRAY_PUSH(files, (TreeFile){xstrdup(path), xasprintf("%s/%s", top, path), *status});
}

void tree_files_free(TreeFiles *files) {
    ARRAY_FOR_EACH(file, files) {
        free(file->path);
        free(file->source);
    }
    free(files->items);
}

/* The limits are for a guest's objects. These are plain files, which git reads as a stream if they are large.
 */
static GitRepository unlimited_git(const Scratch *scratch) {
    return (GitRepository){scratch->path, .is_scratch = true, .is_unlimited = true};
}

static int take_id(Str *ids, TreeFile *file, Error *err) {
    Str id;
    return str_next(ids, '\n', &id) && git_id_parse(id, &file->id)
               ? 0
               : fail(err, -EPROTO, "git gave no id for %.200s; upgrade git", file->path);
}

/* `git hash-object` would follow a link, so a link is never known. */
static bool may_be_known(const TreeFile *file, const json_t *listing) {
    return S_ISREG(file->status.st_mode) && json_object_get(listing, file->path);
}

int tree_files_compare(const Scratch *scratch, TreeFiles *files, const json_t *listing, Error *err) {
    _buf_ Buf paths = {}, output = {};
    ARRAY_FOR_EACH(file, files)
        if (may_be_known(file, listing))
            git_append_quoted_line(&paths, file->source);
    if (buf_len(&paths) == 0)
        return 0;
    TRY(git_run_with(unlimited_git(scratch), ARGV("hash-object", "--no-filters", "--stdin-paths"),
                     (Subprocess){.input = buf_str(&paths), .output = &output}, err));
    Str ids = buf_str(&output);
    ARRAY_FOR_EACH(file, files) {
        if (!may_be_known(file, listing))
            continue;
        TRY(take_id(&ids, file, err));
        file->is_known = streq(file->id.hex, listed_version(listing, file->path).id.hex);
    }
    return 0;
}

/* Feeds the files to `git fast-import`, which writes one pack. An object in a file of its own for each would
 * take several times as long. */
typedef struct {
    const TreeFiles *files;
    int pipe;
    Buf unsent;
    int result;
    Error err;
} Feeder;

static int send_all_but(Feeder *feeder, size_t remainder) {
    while (buf_len(&feeder->unsent) > remainder) {
        TRY(fd_wait(feeder->pipe, POLLOUT, NEVER));
        ssize_t n = write(feeder->pipe, buf_str(&feeder->unsent).ptr, buf_len(&feeder->unsent));
        if (n < 0 && errno != EAGAIN)
            return negative_errno();
        buf_consume(&feeder->unsent, (size_t)MAX(n, 0));
    }
    return 0;
}

static int feed_link(Feeder *feeder, const char *path) {
    _free_ char *target = xcalloc(1, PATH_MAX);
    if (readlink(path, target, PATH_MAX - 1) < 0)
        return negative_errno();
    buf_printf(&feeder->unsent, "data %zu\n%s", strlen(target), target);
    return 0;
}

static int feed_file(Feeder *feeder, const char *path) {
    _close_ int fd = TRY(open_at(AT_FDCWD, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0));
    uint64_t size = (uint64_t)TRY(lseek(fd, 0, SEEK_END));
    buf_printf(&feeder->unsent, "data %" PRIu64 "\n", size);
    for (uint64_t at = 0, count; (count = MIN(size - at, BLOCK_SIZE)); at += count) {
        TRY(read_all_at(fd, buf_reserve(&feeder->unsent, count), count, at));
        buf_commit(&feeder->unsent, count);
        TRY(send_all_but(feeder, BLOCK_SIZE));
    }
    return 0;
}

static int feed_all(Feeder *feeder) {
    ARRAY_FOR_EACH(file, feeder->files) {
        if (file->is_known)
            continue;
        buf_append(&feeder->unsent, STR("blob\nmark :1\n"));
        int r = (S_ISLNK(file->status.st_mode) ? feed_link : feed_file)(feeder, file->source);
        if (r < 0)
            return fail_code(&feeder->err, r, "cannot read %.200s", file->source);
        buf_append(&feeder->unsent, STR("\nget-mark :1\n"));
    }
    return send_all_but(feeder, 0);
}

static void run_feeder(void *argument) {
    Feeder *feeder = argument;
    feeder->result = feed_all(feeder);
    fd_close(&feeder->pipe);
    buf_free(&feeder->unsent);
}

static int store_unknown(const Scratch *scratch, TreeFiles *files, Error *err) {
    _close_pair_ int ends[2] = {-1, -1};
    if (pipe2(ends, O_CLOEXEC) < 0 || fd_set_nonblocking(ends[1]) < 0)
        return fail_errno(err, "cannot make a pipe");
    Feeder feeder = {files, fd_take(&ends[1])};
    FiberGroup fibers = {};
    _buf_ Buf output = {};
    fiber_spawn(&fibers, run_feeder, &feeder);
    int r = git_run_with(unlimited_git(scratch),
                         ARGV("fast-import", "--quiet", "--depth=0", "--big-file-threshold=16m"),
                         (Subprocess){.input_fd = &ends[0], .output = &output}, err);
    fiber_group_stop(&fibers);
    if (feeder.result < 0 && feeder.result != -ECANCELED)
        return fail(err, feeder.result, "%s", error_message(feeder.result, &feeder.err));
    TRY(r);

    Str ids = buf_str(&output);
    ARRAY_FOR_EACH(file, files)
        if (!file->is_known)
            TRY(take_id(&ids, file, err));
    return 0;
}

int tree_files_store(const Scratch *scratch, TreeFiles *files, GitId *ret, Error *err) {
    _buf_ Buf entries = {};
    TRY(store_unknown(scratch, files, err));
    ARRAY_FOR_EACH(file, files) {
        mode_t mode = file->status.st_mode;
        const FileVersion version = {S_ISLNK(mode)    ? MODE_LINK
                                     : mode & S_IXUSR ? MODE_EXECUTABLE
                                                      : MODE_FILE,
                                     file->id};
        git_append_entry(&entries, &version, file->path);
    }
    return git_write_tree(scratch, "", buf_str(&entries), ret, err);
}
