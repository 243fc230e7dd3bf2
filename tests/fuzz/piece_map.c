/* The map of a save. The input is compressed here, so that the fuzzer gets past zstd's checksum. */
#include "fuzz.h"

#include <zstd.h>

#include "store/piece_map.h"

static void fuzz(Str input) {
    _buf_ Buf packed = {}, again = {};
    _piece_map_ PieceMap map = {}, copy = {};
    size_t room = ZSTD_compressBound(input.len);
    buf_commit(&packed, ZSTD_compress(buf_reserve(&packed, room), room, input.ptr, input.len, 1));
    if (piece_map_decode(buf_str(&packed), &map) < 0)
        return;
    piece_map_prune(&map);
    assert(piece_map_encode(&map, &again) == 0 && piece_map_decode(buf_str(&again), &copy) == 0);
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        _runs_ Runs missing = {};
        _ranges_ Ranges stale = {};
        piece_map_compare(&map, &copy, part, &missing, &stale);
        assert(stale.count == 0);
        ARRAY_FOR_EACH(run, &missing)
            assert(run->piece == NOT_STORED);
    }
}
