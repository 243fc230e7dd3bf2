#include "protocol/mux.h"

#include <assert.h>

#include "base/alloc.h"

/* In an inbox or outbox, and in offsets, a message is its kind, a 16-bit length and its payload. */
enum {
    MESSAGE_HEADER = 3
};

static void box_append(Buf *box, uint8_t kind, Str payload) {
    buf_put_uint(box, kind, 1);
    buf_put_uint(box, payload.len, 2);
    buf_append(box, payload);
}

/* Returns the size of the message at `position`. */
static size_t box_read(const Buf *box, uint64_t position, MuxMessage *ret) {
    Reader reader = {.rest = str_skip(buf_str(box), position)};
    ret->kind = read_u8(&reader);
    ret->payload = read_bytes(&reader, read_u16(&reader));
    assert(!reader.failed);
    return MESSAGE_HEADER + ret->payload.len;
}

static MuxStream *add_stream(Mux *mux, uint32_t id) {
    MuxStream *stream = NEW(MuxStream);
    stream->id = mux->last_id = id;
    TAILQ_INSERT_TAIL(&mux->streams, stream, link);
    mux->n_streams++;
    return stream;
}

static void remove_stream(Mux *mux, MuxStream *stream) {
    TAILQ_REMOVE(&mux->streams, stream, link);
    mux->n_streams--;
    buf_free(&stream->outbox);
    buf_free(&stream->inbox);
    free(stream);
}

MuxStream *mux_find(const Mux *mux, uint32_t id) {
    MuxStream *stream;
    TAILQ_FOREACH(stream, &mux->streams, link)
        if (stream->id == id && !stream->gone)
            return stream;
    return NULL;
}

void mux_init_guest(Mux *mux) {
    *mux = (Mux){.marker = FRAME_HELLO_MARKER};
    TAILQ_INIT(&mux->streams);
}

void mux_init_host(Mux *mux, uint64_t epoch) {
    mux_init_guest(mux);
    mux->is_host = true;
    mux->epoch = epoch;
}

void mux_free(Mux *mux) {
    FOR_EACH_SAFE(stream, &mux->streams, link)
        remove_stream(mux, stream);
    buf_free(&mux->in);
    buf_free(&mux->out);
}

static void detach_all(Mux *mux) {
    MuxStream *stream;
    TAILQ_FOREACH(stream, &mux->streams, link) {
        stream->attached = false;
        stream->sent = stream->acked;
        stream->reported = 0;
    }
    mux->established = false;
    buf_clear(&mux->out);
}

void mux_disconnect(Mux *mux) {
    detach_all(mux);
    buf_clear(&mux->in);
}

void mux_begin_epoch(Mux *mux, uint64_t epoch) {
    FOR_EACH_SAFE(stream, &mux->streams, link) {
        if (stream->closing)
            remove_stream(mux, stream);
        else if (!stream->gone)
            stream->gone = stream->orphaned = true;
    }
    mux->last_id = 0;
    mux->epoch = epoch;
}

static void emit(Mux *mux, Frame frame) {
    frame.marker = frame.type == FRAME_HELLO ? FRAME_HELLO_MARKER : mux->marker;
    frame_encode(&mux->out, &frame);
}

static void emit_greeting(Mux *mux, FrameType type) {
    _buf_ Buf payload = {};
    buf_put_uint(&payload, MUX_VERSION, 4);
    buf_put_uint(&payload, mux->marker, 8);
    buf_put_uint(&payload, mux->epoch, 8);
    emit(mux, (Frame){.type = type, .payload = buf_str(&payload)});
}

void mux_hello(Mux *mux, uint64_t marker) {
    mux_disconnect(mux);
    mux->marker = marker;
    emit_greeting(mux, FRAME_HELLO);
}

void mux_repeat_hello(Mux *mux) {
    if (buf_len(&mux->out) > 0)
        return;
    /* The guest may be waiting for the rest of a frame that was cut. Zeroes complete it, and make it invalid.
     */
    const size_t padding = FRAME_OVERHEAD + FRAME_MAX_PAYLOAD;
    memset(buf_reserve(&mux->out, padding), 0, padding);
    buf_commit(&mux->out, padding);
    emit_greeting(mux, FRAME_HELLO);
}

void mux_probe(Mux *mux) {
    if (buf_len(&mux->out) == 0)
        emit_greeting(mux, FRAME_HELLO);
}

static int on_hello(Mux *mux, const Frame *frame) {
    Reader reader = {.rest = frame->payload};
    read_u32(&reader); /* The host's version. The host is never older, so it does the checking. */
    uint64_t marker = read_u64(&reader), epoch = read_u64(&reader);
    if (reader.failed)
        return -EPROTO;

    if (marker != mux->marker)
        detach_all(mux);
    if (epoch != mux->epoch)
        mux_begin_epoch(mux, epoch);
    mux->marker = marker;
    mux->established = true;
    emit_greeting(mux, FRAME_WELCOME);
    return 0;
}

static int on_welcome(Mux *mux, const Frame *frame) {
    Reader reader = {.rest = frame->payload};
    if (read_u32(&reader) != MUX_VERSION)
        return -EPROTONOSUPPORT;
    mux->established = true;
    return 0;
}

/* Returns 1 if the message is new. */
static int on_data(MuxStream *stream, const Frame *frame) {
    uint64_t received = stream->consumed + buf_len(&stream->inbox);
    if (frame->offset < received)
        return 0;
    if (frame->offset > received ||
        buf_len(&stream->inbox) + MESSAGE_HEADER + frame->payload.len > MUX_WINDOW)
        return -EPROTO;
    box_append(&stream->inbox, frame->kind, frame->payload);
    return 1;
}

static int on_ack(MuxStream *stream, uint64_t offset) {
    while (stream->acked < offset) {
        MuxMessage message;
        if (buf_len(&stream->outbox) == 0)
            return -EPROTO;
        size_t size = box_read(&stream->outbox, 0, &message);
        buf_consume(&stream->outbox, size);
        stream->acked += size;
        stream->sent = MAX(stream->sent, stream->acked);
    }
    return 0;
}

static int on_transfer(MuxStream *stream, const Frame *frame) {
    if (frame->type != FRAME_DATA && frame->type != FRAME_ACK)
        return -EPROTO;
    if (!stream || stream->closing)
        return 0;
    return frame->type == FRAME_DATA ? on_data(stream, frame) : on_ack(stream, frame->offset);
}

static int on_frame_from_guest(Mux *mux, const Frame *frame) {
    if (frame->type == FRAME_WELCOME)
        return on_welcome(mux, frame);
    if (!mux->established)
        return 0; /* left over from the last connection */

    MuxStream *stream = mux_find(mux, frame->stream);
    if (frame->type != FRAME_GONE)
        return on_transfer(stream, frame);
    if (stream && stream->closing)
        remove_stream(mux, stream);
    else if (stream)
        stream->gone = true;
    return 0;
}

static int on_frame_from_host(Mux *mux, const Frame *frame) {
    if (frame->type == FRAME_HELLO)
        return on_hello(mux, frame);
    if (!frame->type || frame->marker != mux->marker || !mux->established)
        return 0;

    MuxStream *stream = mux_find(mux, frame->stream);
    if (frame->type == FRAME_OPEN && frame->stream > mux->last_id)
        stream = add_stream(mux, frame->stream);
    if (frame->type == FRAME_OPEN && stream) {
        stream->attached = true;
        return 0;
    }
    if (frame->type != FRAME_OPEN && frame->type != FRAME_CLOSE)
        return on_transfer(stream, frame);
    if (stream)
        stream->gone = true;
    emit(mux, (Frame){.type = FRAME_GONE, .stream = frame->stream});
    return 0;
}

int mux_receive(Mux *mux) {
    for (;;) {
        Frame frame;
        size_t used = frame_decode(buf_str(&mux->in), mux->marker,
                                   mux->is_host ? mux->marker : FRAME_HELLO_MARKER, &frame);
        if (used == 0)
            return 0;
        int r = mux->is_host ? on_frame_from_guest(mux, &frame) : on_frame_from_host(mux, &frame);
        buf_consume(&mux->in, used);
        if (TRY(r) == 0)
            mux->wasted += used;
    }
}

static void flush_stream(Mux *mux, MuxStream *stream) {
    if (mux->is_host && !stream->attached) {
        emit(mux, (Frame){.type = stream->closing ? FRAME_CLOSE : FRAME_OPEN, .stream = stream->id});
        stream->attached = true;
    }
    if (!stream->attached || stream->closing)
        return;

    if (stream->consumed - stream->reported >= MUX_WINDOW / 4) {
        emit(mux, (Frame){.type = FRAME_ACK, .stream = stream->id, .offset = stream->consumed});
        stream->reported = stream->consumed;
    }
    uint64_t turn_end = MIN(stream->sent + MUX_MAX_MESSAGE, stream->acked + buf_len(&stream->outbox));
    while (stream->sent < turn_end) {
        MuxMessage message;
        size_t size = box_read(&stream->outbox, stream->sent - stream->acked, &message);
        emit(mux, (Frame){.type = FRAME_DATA,
                          .kind = message.kind,
                          .stream = stream->id,
                          .offset = stream->sent,
                          .payload = message.payload});
        stream->sent += size;
    }
}

void mux_flush(Mux *mux) {
    if (!mux->established || buf_len(&mux->out) > 0)
        return;
    MuxStream *stream;
    TAILQ_FOREACH(stream, &mux->streams, link)
        if (!stream->gone)
            flush_stream(mux, stream);
}

MuxStream *mux_open(Mux *mux) {
    bool full = mux->n_streams >= MUX_MAX_STREAMS || mux->last_id == UINT32_MAX;
    return full ? NULL : add_stream(mux, mux->last_id + 1);
}

void mux_close(Mux *mux, MuxStream *stream) {
    if (stream->gone) {
        remove_stream(mux, stream);
        return;
    }
    assert(mux->is_host);
    stream->closing = true;
    stream->attached = false;
    stream->user = NULL;
    buf_free(&stream->outbox);
    buf_free(&stream->inbox);
}

bool mux_can_send(const MuxStream *stream) {
    return buf_len(&stream->outbox) + MESSAGE_HEADER + MUX_MAX_MESSAGE <= MUX_WINDOW;
}

void mux_send(MuxStream *stream, uint8_t kind, Str payload) {
    assert(mux_can_send(stream) && payload.len <= MUX_MAX_MESSAGE);
    box_append(&stream->outbox, kind, payload);
}

bool mux_peek(const MuxStream *stream, MuxMessage *ret) {
    return buf_len(&stream->inbox) > 0 && box_read(&stream->inbox, 0, ret) > 0;
}

void mux_consume(MuxStream *stream) {
    MuxMessage message;
    size_t size = box_read(&stream->inbox, 0, &message);
    buf_consume(&stream->inbox, size);
    stream->consumed += size;
}

void mux_save(const Mux *mux, Buf *out) {
    const MuxStream *stream;
    buf_put_uint(out, mux->epoch, 8);
    buf_put_uint(out, mux->last_id, 4);
    TAILQ_FOREACH(stream, &mux->streams, link) {
        if (stream->gone)
            continue;
        buf_put_uint(out, stream->id, 4);
        buf_put_uint(out, stream->closing, 1);
        buf_put_uint(out, stream->acked, 8);
        buf_put_uint(out, stream->consumed, 8);
        buf_put_blob(out, buf_str(&stream->outbox));
        buf_put_blob(out, buf_str(&stream->inbox));
    }
    buf_put_uint(out, 0, 4);
}

static int load_box(Buf *box, Str bytes) {
    Reader reader = {.rest = bytes};
    while (reader.rest.len > 0 && !reader.failed) {
        read_u8(&reader);
        reader.failed |= read_bytes(&reader, read_u16(&reader)).len > MUX_MAX_MESSAGE;
    }
    if (reader.failed || bytes.len > MUX_WINDOW)
        return -EPROTO;
    buf_append(box, bytes);
    return 0;
}

int mux_load(Mux *mux, Reader *reader) {
    mux->epoch = read_u64(reader);
    uint32_t last_id = read_u32(reader);
    for (uint32_t id; (id = read_u32(reader));) {
        if (id <= mux->last_id || id > last_id || mux->n_streams == MUX_MAX_STREAMS)
            return -EPROTO;
        MuxStream *stream = add_stream(mux, id);
        stream->closing = read_u8(reader) && mux->is_host;
        stream->sent = stream->acked = read_u64(reader) & INT64_MAX;
        stream->consumed = read_u64(reader) & INT64_MAX;
        TRY(load_box(&stream->outbox, read_blob(reader)));
        TRY(load_box(&stream->inbox, read_blob(reader)));
    }
    mux->last_id = last_id;
    return reader->failed ? -EPROTO : 0;
}
