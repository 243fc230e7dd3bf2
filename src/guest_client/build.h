/* Requests that only a template's build makes. They act as root on the image that is being built, so that
 * the host never has to unpack an archive or mount a filesystem. Every function yields. */
#pragma once

#include "base/strv.h"
#include "guest_client/call.h"

/* Opens `call` for call_write() of an OCI image's layer. Finish with call_end_input() and call_wait_done().
 */
int guest_apply_layer(Channel *channel, Call *call, Error *err);

/* Where the files of a Dockerfile's COPY go. */
typedef struct {
    const char *path;
    const char *owner;       /* as --chown gives it; NULL or empty to keep each file's */
    const char *member;      /* the one member of the archive to take, or NULL for all */
    int mode;                /* as an octal --chmod gives it, or -1 */
    const char *mode_change; /* a symbolic one, or NULL */
    uint64_t flags;          /* the guest protocol's, for REQ_BUILD_COPY */
} CopyDestination;

/* As guest_apply_layer(), for a tar stream that is placed as COPY would place it. */
int guest_copy_in(Channel *channel, const CopyDestination *destination, Call *call, Error *err);

/* Which files a COPY takes; see archive/copy_sources.h. */
typedef struct {
    const char *root;
    Strv patterns, excluded;
    bool keeps_parents;
} CopySelection;

/* Opens `call` for call_read() of a stream that holds those files. */
int guest_copy_out(Channel *channel, const CopySelection *selection, Call *call, Error *err);

typedef struct {
    const char *type;   /* "bind", "cache", "tmpfs" or "file" */
    const char *path;   /* where it appears */
    const char *source; /* below GUEST_BUILD_SCRATCH; the guest makes a file, and a cache that is missing */
    Str content;        /* of a file */
    uint64_t size;      /* of a tmpfs, or 0 */
    uint64_t uid, gid, mode; /* of what the guest makes */
    bool read_only;
} GuestBuildMount;

/* Adds one to a list for guest_mount_for_build(). It does not yield. */
void guest_build_mount_add(Buf *list, const GuestBuildMount *mount);

/* The mounts last until `call` ends, which call_end_input() and call_wait_done() wait for. */
int guest_mount_for_build(Channel *channel, const Buf *list, Call *call, Error *err);
