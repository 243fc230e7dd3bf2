/* Frames and their fields, as either end reads them. The host's marker is "MMMMMMMM". */
#include "fuzz.h"

#include "protocol/guest.h"
#include "protocol/mux.h"

static void feed(Mux *mux, Str input) {
    for (; input.len; input = str_skip(input, 100)) {
        buf_append(&mux->in, str_head(input, 100));
        if (mux_receive(mux) < 0)
            break;
        assert(buf_len(&mux->in) < FRAME_OVERHEAD + FRAME_MAX_PAYLOAD);
        mux_flush(mux);
        buf_clear(&mux->out);
    }
    MuxStream *stream;
    TAILQ_FOREACH(stream, &mux->streams, link) {
        assert(buf_len(&stream->inbox) <= MUX_WINDOW);
        for (MuxMessage message; mux_peek(stream, &message); mux_consume(stream))
            assert(field_get(message.payload, TAG_TEXT).len <= message.payload.len);
    }
    mux_free(mux);
}

static void fuzz(Str input) {
    Mux mux;
    mux_init_host(&mux, 1);
    mux_hello(&mux, UINT64_C(0x4d4d4d4d4d4d4d4d));
    mux_send(mux_open(&mux), REQ_EXEC, STR("request"));
    mux_close(&mux, mux_open(&mux));
    feed(&mux, input);

    mux_init_guest(&mux);
    feed(&mux, input);
}
