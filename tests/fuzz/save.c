/* A save from disk, of either version: its head, its manifest, and a pack if it has one. */
#include "fuzz.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "base/memfd.h"
#include "store/checkpoints.h"
#include "store/pack.h"

static void fuzz(Str input) {
    _save_ Save save = SAVE_CLOSED;
    int r = save_open(memfd_create_readonly("save", input), "it", &save, NULL);
    json_decref(checkpoint_describe("id", &save));
    uint64_t packs = save.lengths[SAVE_DISK] + save.lengths[SAVE_STATE] + save.lengths[SAVE_MEMORY];
    if (r < 0 || save.version != 1 || packs > input.len)
        return;
    _close_ int out = memfd_create("out", 0);
    Pack pack = {save.file, input.len - packs, save.lengths[SAVE_DISK], .base = -1, .owner = save.digest};
    r = pack_read(&pack, (uint64_t)3 * WINDOW_SIZE, out);
    assert(r == 0 || r == ERR_DAMAGED);
}
