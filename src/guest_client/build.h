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
    const char *owner;  /* as --chown gives it; NULL or empty for root */
    const char *member; /* the one member of the archive to take, or NULL for all */
    int mode;           /* as --chmod gives it, or -1 */
} CopyDestination;

/* As guest_apply_layer(), for a tar stream that is placed as COPY would place it. */
int guest_copy_in(Channel *channel, const CopyDestination *destination, Call *call, Error *err);

/* Opens `call` for call_read() of such a stream, which holds what the glob patterns match. */
int guest_copy_out(Channel *channel, const Strv *patterns, Call *call, Error *err);
