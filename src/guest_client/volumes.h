/* Volumes in a guest: mounting, freezing and detaching them, and the files in one. A set of drives is a
 * number with a bit for each. Every function yields. */
#pragma once

#include "guest_client/files.h"

/* Has the guest unmount what is on every drive outside `kept`. `paths` are where volumes are about to be
 * mounted. `in_use` gets the drives on which the guest says that it still has a filesystem. */
int guest_detach_volumes(Channel *channel, uint64_t kept, const Strv *paths, uint64_t *in_use, Error *err);

typedef struct {
    unsigned drive;
    uint64_t size;
    const char *path;
    const char *owner; /* the user who gets it, if it is new */
    bool read_only;
} GuestMount;

/* Succeeds if the drive is mounted already. */
int guest_mount_volume(Channel *channel, const GuestMount *mount, Error *err);

/* Flushes the drive's filesystem, and blocks writes to it until `call` is closed. */
int guest_freeze_volume(Channel *channel, unsigned drive, usec_t deadline, Call *call, Error *err);

#define NOT_GIVEN UINT64_MAX

typedef struct {
    const char *root;        /* where the volume is mounted */
    Str path;                /* absolute, within the volume */
    uint64_t uid, gid, mode; /* each may be NOT_GIVEN */
    uint64_t depth;          /* of a listing */
    bool force;
} VolumeFileRequest;

/* `kind` is one of the protocol's requests about a file in a volume. Go on as files.h says for a file that is
 * read or listed. End any other with guest_finish_write(), after the bytes of a file that is written. */
int guest_open_volume_file(Channel *channel, GuestMessage kind, const VolumeFileRequest *request, Call *call,
                           Error *err);

/* For the FileInfo that any of those gives. */
usec_t file_info_accessed(const FileInfo *info);
usec_t file_info_changed(const FileInfo *info);
