/* The guest protocol: the requests that the host sends to guest init, and the constants that both rely on.
 *
 * Each stream of the channel (mux.h) is one request. The host sends it, in MSG_PART pieces if it is long, and
 * guest init ends its answer with MSG_DONE or MSG_FAILED. The payloads are tagged fields, which the comments
 * below name without TAG_; "..." marks one that repeats. Guests of earlier releases keep running, and a
 * reader skips tags that it does not know. So numbers may be added here, but never changed. */
#pragma once

#include "base/buf.h"

#define GUEST_VSOCK_PORT 1024

/* Every guest has the same addresses, each in a network of its own. */
#define GUEST_ADDRESS "198.19.255.254"
#define GUEST_MAC "06:00:c6:13:ff:fe"
#define GATEWAY_ADDRESS "198.19.255.253"
#define GUEST_NETMASK "255.255.255.252"
#define GUEST_FIRST_NAME "localhost" /* until it has an identity */

/* In a build: where the drive for RUN --mount is, and the folder on it that is emptied after each step. */
#define GUEST_BUILD_SCRATCH "/dev/.build"
#define GUEST_BUILD_STEP_FILES GUEST_BUILD_SCRATCH "/step"

#define GUEST_CA_FILE "/usr/local/share/ca-certificates/airlock.crt"
#define GUEST_CA_BUNDLE "/etc/ssl/certs/ca-certificates.crt"

enum {
    GUEST_MAX_REQUEST = 2 * MIB,
    GUEST_SEED_SIZE = 64,
    GUEST_MAX_SAMPLES = 720,
    GUEST_MAX_BUILD_MOUNTS = 256, /* of one step */
    GUEST_MIN_FREE_RANGE = 64 * KIB,
    GUEST_MAX_FREE_RANGES = 1000000,
    GUEST_MAX_METADATA = 4 * KIB, /* of a process, or of a file */
    GUEST_NO_IMAGE = 4 * KIB, /* an image of this size marks a build, in which the disk is the whole root */
};

/* Neither VMM can add a drive to a restored guest, so each guest boots with some spare ones for volumes. It
 * tells them apart by their sizes at boot: drive N has N + 1 times GUEST_DRIVE_MARK bytes. */
enum {
    GUEST_VOLUME_DRIVES = 6,
    GUEST_DRIVE_MARK = 4 * KIB,
    GUEST_NO_OWNER = INT32_MAX, /* owns a new volume, until a guest gives it to its user */
};

typedef enum {
    MSG_PART = 1, /* bytes that belong in front of the next request's */
    MSG_DATA,     /* bytes, in either direction */
    MSG_END,      /* no more MSG_DATA */
    MSG_DONE,
    MSG_FAILED,  /* ERRNO, TEXT */
    MSG_STARTED, /* PID, FLAGS */
    MSG_STDOUT,  /* bytes */
    MSG_STDERR,  /* bytes */
    MSG_GAP,     /* OFFSET: output before it has been dropped */
    MSG_ENTRY,   /* one item of a list */

    /* TIME, FLAGS, and the CA's certificate as TEXT. Sent after a boot, and in a build. */
    REQ_TRUST = 32,
    /* TIME, SEED, NAME, PATH, FLAGS: DONE with the kernel's release as TEXT. Sent first after every restore.
     */
    REQ_IDENTITY,

    REQ_EXEC,      /* ARG..., ENV..., USER, PATH, TIMEOUT, FLAGS, ROWS, COLUMNS, METADATA: as REQ_ATTACH */
    REQ_ATTACH,    /* PID, OFFSET, FLAGS: STARTED, output, then DONE with the process's fields */
    REQ_STDIN,     /* PID, OFFSET, FLAGS, then DATA and END */
    REQ_SIGNAL,    /* PID, SIGNAL */
    REQ_RESIZE,    /* PID, ROWS, COLUMNS */
    REQ_PROCESSES, /* an ENTRY for each, with its fields, ARG..., USER, TIME and METADATA */

    /* Each of these has USER and PATH. A file's fields are NAME, MODE, SIZE, TIME, UID, GID and TARGET. */
    REQ_READ,   /* DATA... */
    REQ_WRITE,  /* MODE, then DATA and END: DONE with the file's fields. It replaces the file atomically. */
    REQ_STAT,   /* DONE with the file's fields */
    REQ_LIST,   /* an ENTRY with each file's fields */
    REQ_MOVE,   /* TARGET: as REQ_STAT */
    REQ_REMOVE, /* FLAGS */
    REQ_MKDIR,  /* as REQ_STAT */
    REQ_WATCH,  /* FLAGS: an ENTRY for each change, with CHANGE, FLAGS, PATH, and the relative path as TEXT */
    REQ_PACK,   /* DATA..., a tar stream */
    REQ_UNPACK, /* NAME, FLAGS, then DATA and END */
    REQ_CONNECT, /* USER, PORT: STARTED, then DATA and END in both directions */

    REQ_SYNC,      /* USER: flushes the guest's filesystems */
    REQ_IDLE_TIME, /* DONE with TIMEOUT: for how long no command has run */

    /* For builds. Each has USER. The first two take a tar stream as DATA and END. */
    REQ_BUILD_LAYER, /* applies a layer of an OCI image */
    /* PATH, FLAGS, MODE or a symbolic one as TEXT, the owner as NAME, perhaps one member to take as TARGET:
     * does a COPY */
    REQ_BUILD_COPY,
    /* PATH, ARG..., EXCLUDED..., FLAGS: DATA..., a tar stream of what those patterns match below PATH */
    REQ_BUILD_EXPORT,

    /* Each has USER and PATH, and answers with a file's detailed fields. Those are its fields, its PATH, its
     * USER and GROUP by name, and METADATA... in the form KEY=VALUE. For a link, MODE is that of the file
     * that it leads to, and TARGET is that file's absolute path. */
    REQ_STAT_DETAILED = 96,
    REQ_LIST_DETAILED,     /* the depth as SIZE: an ENTRY for each file */
    REQ_WRITE_IN_PLACE,    /* METADATA..., then DATA and END */
    REQ_MOVE_WITH_PARENTS, /* TARGET, whose folders are made if need be */
    REQ_MKDIR_EXCLUSIVE,   /* fails if the folder exists */

    /* An ENTRY for each sample, with TIME, and a SIZE for each SampleItem. The first request starts sampling.
     */
    REQ_METRICS,

    /* USER, the DRIVE of a volume or else none, and as SIZE how much of that disk the host holds: DATA...,
     * pairs of an 8-byte offset and length that are free, in order. There are none if little could be gained.
     */
    REQ_FREE_RANGES = 128,

    /* Each of these has USER, which is root. A set of drives is a number with a bit for each.
     *
     * Unmounts what is on the drives outside the set DRIVES, without writing to them. Where a mount was at
     * one of PATH..., it leaves an empty, read-only folder. DONE with DRIVES, those whose filesystem is in
     * use. */
    REQ_VOLUMES_DETACH = 129,
    REQ_VOLUME_MOUNT,  /* DRIVE, SIZE, PATH, FLAGS, and the owner for a new volume as NAME */
    REQ_VOLUME_FREEZE, /* DRIVE: flushes its filesystem and blocks writes, until the stream is closed */

    /* These also have PATH, which is confined to the volume that is mounted at TARGET. An entry is a file's
     * fields with its PATH, ACCESSED and CHANGED. UID, GID and MODE may each be left out. */
    REQ_VOLUME_STAT,   /* DONE with the entry */
    REQ_VOLUME_LIST,   /* the depth as SIZE: an ENTRY for each file */
    REQ_VOLUME_READ,   /* DATA... */
    REQ_VOLUME_WRITE,  /* UID, GID, MODE, FLAGS, then DATA and END: DONE with the entry */
    REQ_VOLUME_MKDIR,  /* UID, GID, MODE, FLAGS: DONE with the entry */
    REQ_VOLUME_CHANGE, /* UID, GID, MODE: DONE with the entry */
    REQ_VOLUME_REMOVE, /* with all that is in it */

    /* USER, MOUNT...: STARTED once all are mounted, and after END, DONE once they are gone. Each MOUNT holds
     * fields: its type as NAME, PATH, FLAGS, and the source as TARGET, TEXT, SIZE, UID, GID and MODE. */
    REQ_BUILD_MOUNT = 139,

    /* For SSH. Each has USER. All but the first go on as REQ_CONNECT does. */
    REQ_LOGIN_SHELL = 158, /* DONE with the shell's PATH, if there is one */
    REQ_FILE_CALLS,        /* the data is that of protocol/file_calls.h */

    /* PORT, or 0 for any. The guest sends the port in 2 bytes and its listener's pid in 4. It then sends a
     * byte for each connection, which waits for REQ_ACCEPT until the host sends a byte back. */
    REQ_LISTEN,
    REQ_ACCEPT, /* the listener's PID */
} GuestMessage;

typedef enum {
    CHANGE_READY, /* the watch has begun */
    CHANGE_CREATE,
    CHANGE_WRITE,
    CHANGE_REMOVE,
    CHANGE_ATTRIBUTES,
    CHANGE_OVERFLOW, /* some were missed */
} GuestChange;

/* The first is in thousandths of all processors, and the others are in bytes. */
typedef enum {
    SAMPLE_CPU,
    SAMPLE_MEMORY_USED,
    SAMPLE_MEMORY_CACHED,
    SAMPLE_MEMORY_TOTAL,
    SAMPLE_DISK_USED,
    SAMPLE_DISK_TOTAL,
    SAMPLE_ITEMS,
} SampleItem;

typedef enum {
    TAG_ERRNO = 1,
    TAG_TEXT,
    TAG_TIME, /* microseconds since 1970 */
    TAG_SEED,
    TAG_NAME,
    TAG_ARG,
    TAG_ENV,
    TAG_USER,
    TAG_PATH,
    TAG_TIMEOUT, /* microseconds */
    TAG_FLAGS,
    TAG_PID,
    TAG_OFFSET,
    TAG_SIGNAL,
    TAG_EXIT_CODE,
    TAG_ROWS,
    TAG_COLUMNS,
    TAG_MODE,
    TAG_SIZE,
    TAG_UID,
    TAG_GID,
    TAG_TARGET,
    TAG_CHANGE,
    TAG_PORT,
    TAG_GROUP,
    TAG_METADATA,
    TAG_DRIVE = 64,
    TAG_DRIVES,
    TAG_ACCESSED, /* as TAG_TIME, and so is the next */
    TAG_CHANGED,
    TAG_MOUNT,
    TAG_EXCLUDED,
} GuestTag;

enum {
    FLAG_STDIN = 1 << 0,     /* REQ_EXEC: stdin is a pipe, not /dev/null */
    FLAG_OWN = 1 << 1,       /* REQ_EXEC, REQ_ATTACH: the process waits for this stream, and dies with it */
    FLAG_FOLLOW = 1 << 2,    /* REQ_EXEC, REQ_ATTACH: go on until the process ends */
    FLAG_CLOSE = 1 << 3,     /* REQ_STDIN: this is the last of it */
    FLAG_ENDED = 1 << 4,     /* of a process */
    FLAG_TIMED_OUT = 1 << 5, /* of a process */
    FLAG_OUT_OF_MEMORY = 1 << 6,    /* of a process */
    FLAG_OUT_OF_PROCESSES = 1 << 7, /* of a process */
    FLAG_TERMINAL = 1 << 8,         /* REQ_EXEC */
    FLAG_RECURSIVE = 1 << 9,        /* REQ_REMOVE, REQ_WATCH; for REQ_TRUST, look for programs' own stores */
    FLAG_MERGE = 1 << 10,           /* REQ_UNPACK */
    FLAG_NEW_GATEWAY = 1 << 11,     /* REQ_IDENTITY: reset the connections that the old gateway had */
    FLAG_DISOWN = 1 << 12,          /* REQ_IDENTITY: no owner will come back for a command */
    FLAG_SERVICE = 1 << 13,         /* REQ_EXEC: it does not keep the sandbox from being idle */
    FLAG_OUTLIVE = 1 << 14,         /* with FLAG_OWN: it outlives the stream, and keeps any earlier owner */
    FLAG_FROM_NOW = 1 << 15,        /* REQ_ATTACH: ignore OFFSET, and send only new output */
    FLAG_FROM_HOME = 1 << 16,       /* "~" and relative paths start at the user's home */
    FLAG_PRIVILEGED = 1 << 17,      /* for files: the user owns what is made, and has root's rights */
    FLAG_DESCRIBE = 1 << 18,        /* REQ_WATCH: add the file's detailed fields to each change */
    FLAG_FOLDER = 1 << 19,          /* REQ_WATCH: fail unless PATH is a folder */
    FLAG_MOVED = 1 << 20,           /* of a change: it was a rename */
    FLAG_UNPACK = 1 << 21,          /* REQ_BUILD_COPY: unpack each named file that is a tar archive */
    FLAG_REPLACE = 1 << 22,         /* REQ_BUILD_COPY: a file may replace a folder, and a folder a file */
    FLAG_PARENTS = 1 << 23,         /* REQ_BUILD_EXPORT: as COPY --parents */
    FLAG_READ_ONLY = 1 << 24,       /* REQ_VOLUME_MOUNT, REQ_BUILD_MOUNT */
    FLAG_FORCE = 1 << 25, /* REQ_VOLUME_WRITE, REQ_VOLUME_MKDIR: it may exist, and its parents need not */
    FLAG_NO_REATTACH = 1 << 26, /* with FLAG_OWN: it dies at once, even if the server or a rollback is why */
};

void field_put(Buf *fields, GuestTag tag, Str value);
void field_put_uint(Buf *fields, GuestTag tag, uint64_t value);

/* Moves `*fields` past the next field with `tag`. Stops at anything malformed. */
bool field_next(Str *fields, GuestTag tag, Str *ret);

/* An absent field is empty, or zero. */
Str field_get(Str fields, GuestTag tag);
uint64_t field_uint(Str fields, GuestTag tag);

/* A field as a C string. The caller frees it. */
char *field_text(Str fields, GuestTag tag);
