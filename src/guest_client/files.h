/* Files in a guest: reading, writing, listing and watching them, singly or as tar streams.
 *
 * Contents pass through as streams, and the host never parses them. Every function that takes an Error
 * yields. */
#pragma once

#include <sys/types.h>

#include "base/strv.h"
#include "guest_client/call.h"

/* Which file a request is about, and as whom. The strings are borrowed for the length of the function. */
typedef struct {
    Str path, user;
    uint64_t flags; /* the guest protocol's, such as FLAG_RECURSIVE */

    /* Selects the second form that the protocol has of stat, list, write, move and mkdir. It fills in all of
     * FileInfo. It also writes in place, makes the parents of a move's target, and refuses to make a folder
     * that exists. */
    bool detailed;
} FileRequest;

/* Starts zeroed, and may be filled again and again. The strings point into `storage`, and may hold any
 * bytes. */
typedef struct {
    Str name, target; /* the target of a symbolic link */
    mode_t mode;
    uint64_t size, uid, gid; /* each at most INT64_MAX */
    usec_t modified;
    Str path, owner, group; /* only if detailed */
    Buf storage;
} FileInfo;

void file_info_free(FileInfo *info);
#define _file_info_ _cleanup_(file_info_free)

/* Appends the KEY=VALUE attributes of a detailed FileInfo. */
void file_info_attributes(const FileInfo *info, Strv *out);

int guest_stat(Channel *channel, const FileRequest *request, FileInfo *ret, Error *err);
int guest_mkdir(Channel *channel, const FileRequest *request, FileInfo *ret, Error *err);
int guest_move(Channel *channel, const FileRequest *request, Str to, FileInfo *ret, Error *err);

/* Has no timeout, as a large tree can take any time. */
int guest_remove(Channel *channel, const FileRequest *request, Error *err);

/* Each opens `call` for call_read(): the file's bytes, or a tar stream of the file or folder. */
int guest_read_file(Channel *channel, const FileRequest *request, Call *call, Error *err);
int guest_read_archive(Channel *channel, const FileRequest *request, Call *call, Error *err);

#define FILE_MODE_KEEP (-1)

/* Opens `call` for call_write(). `mode` may be FILE_MODE_KEEP. `attributes` are KEY=VALUE, for a detailed
 * request, and may be NULL. */
int guest_write_file(Channel *channel, const FileRequest *request, int mode, const Strv *attributes,
                     Call *call, Error *err);

/* The same for a tar stream to unpack. If `name` is not empty, the stream holds one file or folder, which
 * gets that name if the path is a folder. */
int guest_write_archive(Channel *channel, const FileRequest *request, Str name, Call *call, Error *err);

/* Ends either of those, and waits for the outcome. `ret` describes a written file, and may be NULL. */
int guest_finish_write(Call *call, FileInfo *ret, usec_t deadline, Error *err);

/* Only a detailed listing goes deeper than `depth` 1. */
int guest_list(Channel *channel, const FileRequest *request, unsigned depth, Call *call, Error *err);

/* Returns 1 with an entry, or 0 at the end. */
int guest_list_next(Call *call, FileInfo *ret, usec_t deadline, Error *err);

/* Starts zeroed. The strings point into `file`, which the caller frees. */
typedef struct {
    GuestChange kind;
    Str path, relative_path; /* the latter from the watched folder, and empty for the folder itself */
    bool is_move;
    FileInfo file; /* with FLAG_DESCRIBE; its mode is 0 if there is no file to describe */
} FileChange;

void file_change_free(FileChange *change);
#define _file_change_ _cleanup_(file_change_free)

/* The first change is CHANGE_READY. */
int guest_watch(Channel *channel, const FileRequest *request, Call *call, Error *err);

/* Returns 1 with a change, or 0 once the watched path has gone. */
int guest_watch_next(Call *call, FileChange *ret, usec_t deadline, Error *err);
