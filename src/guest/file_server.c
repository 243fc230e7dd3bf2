#include "guest/file_server.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "guest/account.h"
#include "protocol/file_calls.h"

enum {
    MAX_HANDLES = 4096,
    LISTING_SIZE = 16 * KIB,
};

typedef struct {
    bool is_open;
    int fd;
    DIR *folder; /* owns `fd`, if it is a folder */
} Handle;

typedef struct {
    Handle *handles;
    size_t count;
    Buf data; /* of the answer */
    FileAnswer answer;
} FileServer;

static int checked(int result) {
    return result < 0 ? negative_errno() : 0;
}

static int free_slot(FileServer *server) {
    for (size_t i = 0; i < server->count; i++)
        if (!server->handles[i].is_open)
            return (int)i;
    if (server->count == MAX_HANDLES)
        return -EMFILE;
    APPEND(server->handles, server->count);
    return (int)server->count - 1;
}

static int open_flags(uint32_t flags) {
    int access = !(flags & OPEN_WRITE) ? O_RDONLY : flags & OPEN_READ ? O_RDWR : O_WRONLY;
    return access | O_NOCTTY | (flags & OPEN_APPEND ? O_APPEND : 0) | (flags & OPEN_CREATE ? O_CREAT : 0) |
           (flags & OPEN_TRUNCATE ? O_TRUNC : 0) | (flags & OPEN_EXCLUSIVE ? O_EXCL : 0);
}

static mode_t mode_or(const FileCall *call, mode_t fallback) {
    return call->attributes.has & HAS_MODE ? call->attributes.mode & ALLPERMS : fallback;
}

/* A pipe with no other end would hold this process up even after the host had gone, hence O_NONBLOCK. */
static int open_handle(FileServer *server, const FileCall *call, const char *path) {
    int slot = TRY(free_slot(server));
    Handle handle = {.is_open = true};
    if (call->kind == FILE_OPEN)
        handle.fd = TRY(open_at(AT_FDCWD, path, open_flags(call->flags) | O_NONBLOCK, mode_or(call, 0666)));
    else if ((handle.folder = opendir(path)))
        handle.fd = dirfd(handle.folder);
    else
        return negative_errno();
    server->handles[slot] = handle;
    server->answer.handle = (uint32_t)slot;
    return 0;
}

static FileAttributes attributes_of(const struct stat *status) {
    return (FileAttributes){.has = HAS_ALL,
                            .size = (uint64_t)status->st_size,
                            .uid = status->st_uid,
                            .gid = status->st_gid,
                            .mode = status->st_mode,
                            .accessed = (uint32_t)status->st_atime,
                            .modified = (uint32_t)status->st_mtime};
}

static int describe(FileServer *server, int dir, const char *path, int flags) {
    struct stat status;
    TRY(checked(fstatat(dir, path, &status, flags)));
    server->answer.attributes = attributes_of(&status);
    return 0;
}

/* `fd` is -1 for a file that is given by its path. A new owner clears set-id bits, so it comes before the
 * mode. */
static int change(int fd, const char *path, const FileAttributes *wanted) {
    const struct timespec times[] = {{.tv_sec = wanted->accessed}, {.tv_sec = wanted->modified}};
    if (wanted->has & HAS_SIZE)
        TRY(checked(fd < 0 ? truncate(path, (off_t)wanted->size) : ftruncate(fd, (off_t)wanted->size)));
    if (wanted->has & HAS_OWNER)
        TRY(checked(fd < 0 ? chown(path, wanted->uid, wanted->gid) : fchown(fd, wanted->uid, wanted->gid)));
    if (wanted->has & HAS_MODE)
        TRY(checked(fd < 0 ? chmod(path, wanted->mode & ALLPERMS) : fchmod(fd, wanted->mode & ALLPERMS)));
    if (wanted->has & HAS_TIMES)
        TRY(checked(fd < 0 ? utimensat(AT_FDCWD, path, times, 0) : futimens(fd, times)));
    return 0;
}

static int read_data(FileServer *server, int fd, const FileCall *call) {
    size_t length = MIN(call->length, FILE_CALL_MAX_DATA);
    ssize_t n = pread(fd, buf_reserve(&server->data, length), length, (off_t)call->offset);
    if (n < 0)
        return negative_errno();
    buf_commit(&server->data, (size_t)n);
    return 0;
}

static int read_entries(FileServer *server, DIR *folder) {
    while (buf_len(&server->data) < LISTING_SIZE) {
        struct stat status;
        errno = 0;
        const struct dirent *found = readdir(folder);
        if (!found)
            return -errno;
        if (fstatat(dirfd(folder), found->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            folder_entry_put(&server->data,
                             &(FolderEntry){str_from(found->d_name), str_from(user_name(status.st_uid)),
                                            str_from(group_name(status.st_gid)), (uint32_t)status.st_nlink,
                                            attributes_of(&status)});
        else if (errno != ENOENT)
            return negative_errno();
    }
    return 0;
}

static int call_on_handle(FileServer *server, const FileCall *call) {
    if (call->handle >= server->count || !server->handles[call->handle].is_open)
        return -EBADF;
    Handle *handle = &server->handles[call->handle];
    switch (call->kind) {
    case FILE_CLOSE:
        handle->is_open = false;
        return checked(handle->folder ? closedir(handle->folder) : close(handle->fd));
    case FILE_READ:
        return read_data(server, handle->fd, call);
    case FILE_WRITE:
        return write_all_at(handle->fd, call->data, call->offset);
    case FILE_READ_FOLDER:
        return handle->folder ? read_entries(server, handle->folder) : -ENOTDIR;
    case FILE_STAT_OPEN:
        return describe(server, handle->fd, "", AT_EMPTY_PATH);
    default:
        return change(handle->fd, "", &call->attributes);
    }
}

/* The last part need not exist: clients resolve the name of a folder before they make it. */
static int resolve(FileServer *server, const char *path) {
    _free_ char *whole = realpath(*path ? path : ".", NULL);
    if (whole) {
        buf_append(&server->data, str_from(whole));
        return 0;
    }
    if (errno != ENOENT)
        return negative_errno();

    Str rest = str_from(path);
    while (str_strip_suffix(&rest, STR("/"))) {
    }
    const char *slash = memrchr(rest.ptr, '/', rest.len);
    size_t name_at = slash ? (size_t)(slash + 1 - rest.ptr) : 0;
    _free_ char *given = str_dup(str_head(rest, name_at)), *parent = realpath(*given ? given : ".", NULL);
    if (!parent)
        return negative_errno();
    buf_printf(&server->data, "%s/", streq(parent, "/") ? "" : parent);
    buf_append(&server->data, str_skip(rest, name_at));
    return 0;
}

static int read_link(FileServer *server, const char *path) {
    ssize_t n = readlink(path, buf_reserve(&server->data, PATH_MAX), PATH_MAX);
    if (n < 0)
        return negative_errno();
    buf_commit(&server->data, (size_t)n);
    return 0;
}

static int call_on_two_names(const FileCall *call, const char *old) {
    _free_ char *new = str_dup(call->data);
    if (call->kind == FILE_LINK || call->kind == FILE_SYMLINK)
        return checked(call->kind == FILE_LINK ? link(old, new) : symlink(old, new));
    return checked(renameat2(AT_FDCWD, old, AT_FDCWD, new, call->kind == FILE_RENAME ? RENAME_NOREPLACE : 0));
}

static int perform(FileServer *server, const FileCall *call) {
    _free_ char *path = str_dup(call->path);
    switch (call->kind) {
    case FILE_OPEN:
    case FILE_OPEN_FOLDER:
        return open_handle(server, call, path);
    case FILE_CLOSE:
    case FILE_READ:
    case FILE_WRITE:
    case FILE_READ_FOLDER:
    case FILE_STAT_OPEN:
    case FILE_CHANGE_OPEN:
        return call_on_handle(server, call);
    case FILE_STAT:
    case FILE_STAT_LINK:
        return describe(server, AT_FDCWD, path, call->kind == FILE_STAT ? 0 : AT_SYMLINK_NOFOLLOW);
    case FILE_CHANGE:
        return change(-1, path, &call->attributes);
    case FILE_MAKE_FOLDER:
        return checked(mkdir(path, mode_or(call, 0777)));
    case FILE_REMOVE:
    case FILE_REMOVE_FOLDER:
        return checked(unlinkat(AT_FDCWD, path, call->kind == FILE_REMOVE ? 0 : AT_REMOVEDIR));
    case FILE_RESOLVE:
        return resolve(server, path);
    case FILE_READ_LINK:
        return read_link(server, path);
    case FILE_RENAME:
    case FILE_REPLACE:
    case FILE_LINK:
    case FILE_SYMLINK:
        return call_on_two_names(call, path);
    default:
        return -EOPNOTSUPP;
    }
}

/* Sends whole messages, until fewer than `keep` bytes are left. */
static int flush(Buf *answers, size_t keep) {
    while (buf_len(answers) >= keep) {
        Str piece = str_head(buf_str(answers), MUX_MAX_MESSAGE);
        TRY(worker_send(MSG_DATA, piece));
        buf_consume(answers, piece.len);
    }
    return 0;
}

static int answer_calls(FileServer *server, Buf *calls, Buf *answers) {
    FileCall call;
    for (int size; (size = file_call_parse(buf_str(calls), &call)) != 0; buf_consume(calls, (size_t)size)) {
        if (size < 0)
            return size;
        server->answer = (FileAnswer){};
        buf_clear(&server->data);
        int result = perform(server, &call);
        server->answer.error = (uint32_t)-result;
        server->answer.data = buf_str(&server->data);
        file_answer_put(answers, &server->answer);
        TRY(flush(answers, MUX_MAX_MESSAGE));
    }
    return flush(answers, 1);
}

static int serve_calls(Str fields, Buf *result, Error *err) {
    static FileServer server; /* released when this process exits */
    _buf_ Buf calls = {}, answers = {};
    TRY(worker_send(MSG_STARTED, STR("")));
    for (;;) {
        Str piece;
        TRY(worker_receive(&piece));
        if (piece.len == 0)
            return worker_send(MSG_END, STR(""));
        buf_append(&calls, piece);
        TRY(answer_calls(&server, &calls, &answers));
    }
}

const Worker file_calls_worker = WORKER(REQ_FILE_CALLS, serve_calls);
