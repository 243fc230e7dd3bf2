/* Calls on a guest's files and open descriptors, with which `airlock ssh` serves SFTP.
 *
 * They travel on one stream, between the user's machine and a process of guest init, and the server passes
 * them on unread. Each call gets one answer, in order, and the caller need not wait for it. A call or an
 * answer is a frame: a 32-bit length, then every member of its struct, whether or not its kind uses it. */
#pragma once

#include "base/buf.h"

enum {
    FILE_CALL_MAX_DATA = 256 * KIB,
    FILE_CALL_MAX_FRAME = FILE_CALL_MAX_DATA + 16 * KIB,
};

/* What each takes, and after the colon what its answer has. Guests outlive upgrades, so only add to the end.
 */
typedef enum {
    FILE_OPEN = 1,    /* path, flags, attributes: handle */
    FILE_OPEN_FOLDER, /* path: handle */
    FILE_CLOSE,       /* handle */
    FILE_READ,        /* handle, offset, length: data, which is empty at the end */
    FILE_WRITE,       /* handle, offset, data */
    FILE_READ_FOLDER, /* handle: some entries as data, or none at the end */
    FILE_STAT,        /* path: attributes */
    FILE_STAT_LINK,   /* path: attributes */
    FILE_STAT_OPEN,   /* handle: attributes */
    FILE_CHANGE,      /* path, attributes */
    FILE_CHANGE_OPEN, /* handle, attributes */
    FILE_MAKE_FOLDER, /* path, attributes */
    FILE_REMOVE,      /* path */
    FILE_REMOVE_FOLDER,
    FILE_RESOLVE,   /* path: the absolute path as data */
    FILE_READ_LINK, /* path: data */

    /* Each of these takes the old name as path, and the new name as data. */
    FILE_RENAME, /* fails if the new name exists */
    FILE_REPLACE,
    FILE_LINK,
    FILE_SYMLINK,

    FILE_UNSUPPORTED = 255,
} FileCallKind;

/* These two sets have the values of SFTP, as those of open(2) depend on the architecture. */
enum {
    OPEN_READ = 1 << 0,
    OPEN_WRITE = 1 << 1,
    OPEN_APPEND = 1 << 2,
    OPEN_CREATE = 1 << 3,
    OPEN_TRUNCATE = 1 << 4,
    OPEN_EXCLUSIVE = 1 << 5,
};

enum {
    HAS_SIZE = 1 << 0,
    HAS_OWNER = 1 << 1,
    HAS_MODE = 1 << 2,
    HAS_TIMES = 1 << 3,
    HAS_ALL = HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES,
};

typedef struct {
    uint32_t has;
    uint64_t size;
    uint32_t uid, gid, mode;
    uint32_t accessed, modified; /* seconds since 1970 */
} FileAttributes;

typedef struct {
    FileCallKind kind;
    uint32_t handle, flags, length;
    uint64_t offset;
    Str path, data;
    FileAttributes attributes;
} FileCall;

typedef struct {
    uint32_t error; /* an errno, or 0 */
    uint32_t handle;
    Str data;
    FileAttributes attributes;
} FileAnswer;

typedef struct {
    Str name, owner, group;
    uint32_t links;
    FileAttributes attributes;
} FolderEntry;

void file_call_put(Buf *out, const FileCall *call);
void file_answer_put(Buf *out, const FileAnswer *answer);
void folder_entry_put(Buf *out, const FolderEntry *entry);

/* Each reads one from the start of `bytes`, and its strings point into them. They return how many bytes it
 * took, 0 if it is not yet complete, or -EPROTO. */
int file_call_parse(Str bytes, FileCall *ret);
int file_answer_parse(Str bytes, FileAnswer *ret);

/* Entries are always complete, so 0 means that there are no more. A name that no file could have is -EPROTO:
 * one with a slash would lead a client that copies the folder out of its destination. */
int folder_entry_parse(Str bytes, FolderEntry *ret);
