/* A save from disk: its head, its manifest and a pack. */
#include "fuzz.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "base/memfd.h"
#include "store/checkpoints.h"

static void fuzz(Str input) {
    _save_ Save save = SAVE_CLOSED;
    int r = save_open(memfd_create_readonly("save", input), "it", &save, NULL);
    json_decref(checkpoint_describe("id", &save));
    if (r < 0)
        return;
    _close_ int out = memfd_create("out", 0);
    Pack pack = {save.file, save.start, save.lengths[SAVE_DISK], .base = -1, .owner = save.digest};
    r = pack_read(&pack, (uint64_t)3 * WINDOW_SIZE, out);
    assert(r == 0 || r == ERR_DAMAGED);
}
