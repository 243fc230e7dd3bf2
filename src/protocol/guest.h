/* What host and agent say on the guest channel's streams, and what else they agree on.
 *
 * Each stream is one request. The host sends it, in MSG_PART pieces if it is long; the agent ends its
 * answer with MSG_DONE or MSG_FAILED. The payloads of both are tagged fields. A reader skips tags that
 * it does not know, so the numbers here only ever get added to. */
#pragma once

#include "base/buf.h"

#define GUEST_VSOCK_PORT 1024

/* Every guest has the same addresses, each in a network of its own. */
#define GUEST_ADDRESS "198.19.255.254"
#define GUEST_MAC "06:00:c6:13:ff:fe"
#define GATEWAY_ADDRESS "198.19.255.253"
#define GUEST_NETMASK "255.255.255.252"
#define GUEST_FIRST_NAME "localhost" /* until it has an identity */

#define GUEST_CA_FILE "/usr/local/share/ca-certificates/airlock.crt"
#define GUEST_CA_BUNDLE "/etc/ssl/certs/ca-certificates.crt"

enum {
    GUEST_MAX_REQUEST = 2 * MIB,
    GUEST_SEED_SIZE = 64,
    GUEST_MAX_SAMPLES = 720,
    GUEST_MAX_METADATA = 4 * KIB, /* of a process, or of a file */
    GUEST_NO_IMAGE = 4 * KIB, /* with an image of that size, the disk is the whole root: it is being built */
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

    REQ_TRUST = 32, /* TIME, FLAGS, and TEXT: the CA's certificate. Sent after a boot, and in a build. */
    REQ_IDENTITY,   /* TIME, SEED, NAME, PATH, FLAGS: DONE with TEXT, its kernel. Sent first after every stop.
                     */
    REQ_EXEC,       /* ARG..., ENV..., USER, PATH, TIMEOUT, FLAGS, ROWS, COLUMNS, NOTE: as REQ_ATTACH */
    REQ_ATTACH,     /* PID, OFFSET, FLAGS: STARTED, output, then DONE with the process's fields */
    REQ_STDIN,      /* PID, OFFSET, FLAGS, then DATA and END */
    REQ_SIGNAL,     /* PID, SIGNAL */
    REQ_RESIZE,     /* PID, ROWS, COLUMNS */
    REQ_PROCESSES,  /* an ENTRY for each, with its fields, ARG..., USER, TIME and NOTE */

    /* Each of these has USER and PATH. A file's fields are NAME, MODE, SIZE, TIME, UID, GID and TARGET. */
    REQ_READ,    /* DATA... */
    REQ_WRITE,   /* MODE, then DATA and END: DONE with the file's fields */
    REQ_STAT,    /* DONE with the file's fields */
    REQ_LIST,    /* an ENTRY with each file's fields */
    REQ_MOVE,    /* TARGET: as REQ_STAT */
    REQ_REMOVE,  /* FLAGS */
    REQ_MKDIR,   /* as REQ_STAT */
    REQ_WATCH,   /* FLAGS: an ENTRY for each change, with CHANGE, FLAGS, PATH and, as TEXT, the part below */
    REQ_PACK,    /* DATA..., a tar stream */
    REQ_UNPACK,  /* NAME, FLAGS, then DATA and END */
    REQ_CONNECT, /* USER, PORT: STARTED, then DATA and END in both directions */

    REQ_SYNC,      /* USER: writes everything out to the disk */
    REQ_IDLE_TIME, /* DONE with TIMEOUT: for how long no command has run */

    /* For builds. Each has USER. */
    REQ_BUILD_LAYER,  /* then DATA and END: a layer of an OCI image */
    REQ_BUILD_COPY,   /* PATH, MODE, NAME for the owner, perhaps TARGET for the one member to take, then DATA
                    and   END: a tar stream, placed as COPY does */
    REQ_BUILD_EXPORT, /* ARG...: DATA..., such a stream of what those patterns match */

    /* Files as E2B's clients know them. Each has USER and PATH. An entry is a file's fields, with its PATH,
     * its USER and GROUP by name, and a NOTE, KEY=VALUE, for each item of metadata. That of a link has the
     * MODE and the whole path of its TARGET. */
    REQ_STAT_DETAILED = 96, /* DONE with the entry */
    REQ_LIST_DETAILED,      /* SIZE, the depth: an ENTRY for each */
    REQ_WRITE_IN_PLACE,     /* NOTE..., then DATA and END: as REQ_STAT_DETAILED */
    REQ_MOVE_WITH_PARENTS,  /* TARGET: likewise */
    REQ_MKDIR_EXCLUSIVE,    /* likewise */

    REQ_METRICS, /* an ENTRY for each, with TIME and SIZE...: see SampleItem. The first starts the sampling.
                  */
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
    FLAG_NEW_GATEWAY = 1 << 11,     /* REQ_IDENTITY: its connections to the outside have gone */
    FLAG_DISOWN = 1 << 12,          /* REQ_IDENTITY: no owner will come back for a command */
    FLAG_SERVICE = 1 << 13,         /* REQ_EXEC: it does not keep the sandbox from being idle */
    FLAG_OUTLIVE = 1 << 14,         /* with FLAG_OWN: it does not die, and keeps an owner that it has */
    FLAG_FROM_NOW = 1 << 15,        /* REQ_ATTACH: in the place of OFFSET */
    FLAG_FROM_HOME = 1 << 16,       /* "~" and relative paths start at the user's home */
    FLAG_PRIVILEGED = 1 << 17,      /* for files: the user owns what is made, and has root's rights */
    FLAG_DESCRIBE = 1 << 18,        /* REQ_WATCH: each change has an entry's fields, if there is a file */
    FLAG_FOLDER = 1 << 19,          /* REQ_WATCH: it must be one */
    FLAG_MOVED = 1 << 20,           /* of a change */
};

void field_put(Buf *fields, GuestTag tag, Str value);
void field_put_uint(Buf *fields, GuestTag tag, uint64_t value);

/* Moves `*fields` past the next field with `tag`. Stops at anything malformed. */
bool field_next(Str *fields, GuestTag tag, Str *ret);

/* An absent field is empty, or zero. */
Str field_get(Str fields, GuestTag tag);
uint64_t field_uint(Str fields, GuestTag tag);

/* The caller frees it. */
char *field_text(Str fields, GuestTag tag);
