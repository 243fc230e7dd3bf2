/* Reading out a live guest: its disk, its devices and its memory, all as of one moment. For operations. */
#pragma once

#include "sandbox/sandbox.h"
#include "store/save.h"

typedef enum {
    CAPTURE_FLUSHES = 1 << 0,      /* first, so that its disk alone has all its files */
    CAPTURE_STAYS_FROZEN = 1 << 1, /* and so its disk need not be copied */
} CaptureFlags;

typedef struct {
    Files files; /* the sandbox's */
    Layers parts[SAVE_PARTS];
    usec_t pause; /* for how long it kept the guest from running */

    int disk, scratch;
} Capture;

#define CAPTURE_CLOSED ((Capture){.files = FILES_CLOSED, .disk = -1, .scratch = -1})

/* Good until the next one. A copy of the disk becomes the draft's PART_DISK. On failure too, a guest that was
 * running is left running unless it is to stay frozen. */
int capture_take(Sandbox *sandbox, CaptureFlags flags, const Folder *draft, Capture *capture, Error *err);
void capture_close(Capture *capture);
#define _capture_ _cleanup_(capture_close)
