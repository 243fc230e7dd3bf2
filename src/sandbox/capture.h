/* Reading the disk, the device state and the memory of a live guest, all as of one moment. It is the first
 * step of every save and of a fork, and is only for operations. */
#pragma once

#include "sandbox/sandbox.h"
#include "store/save.h"

typedef enum {
    CAPTURE_FLUSHES = 1 << 0,      /* the guest syncs first, so that its disk alone has all its files */
    CAPTURE_STAYS_FROZEN = 1 << 1, /* the guest does not run again, so its disk need not be copied */
} CaptureFlags;

typedef struct {
    Files files;              /* the sandbox's */
    Layers parts[SAVE_PARTS]; /* the result; it borrows the other members' descriptors */
    usec_t pause;             /* how long the guest was kept from running */

    int disk, scratch;
} Capture;

#define CAPTURE_CLOSED ((Capture){.files = FILES_CLOSED, .disk = -1, .scratch = -1})

/* The result is valid until the sandbox's next capture. The copy of the disk becomes the draft's PART_DISK.
 * Even on failure, a guest that was running runs on, unless it is to stay frozen. Both calls yield. */
int capture_take(Sandbox *sandbox, CaptureFlags flags, const Folder *draft, Capture *capture, Error *err);
void capture_close(Capture *capture);
#define _capture_ _cleanup_(capture_close)
