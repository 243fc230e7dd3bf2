/* Multiplexes streams of messages over one byte stream that may be cut at any moment, as by a snapshot or a
 * restart of the server. Host and guest run this same code. It does no I/O and never yields: its user fills
 * `in` and drains `out`. The Mux owns its streams.
 *
 * A sender keeps each message until the receiver has consumed it and says so. After a cut both ends send
 * again whatever they still keep, and a receiver drops what lies below its offset. So within an epoch
 * each message arrives exactly once and in order. A new epoch ends every stream.
 *
 * A sender keeps at most MUX_WINDOW bytes for a stream, which bounds the receiver's memory too: a slow
 * reader holds up its own stream and no other. Only the host opens and closes streams, and it never
 * queues a reply for a frame, so a guest cannot make the host's memory grow. */
#pragma once

#include "protocol/frame.h"

enum {
    MUX_VERSION = 1,
    MUX_WINDOW = 256 * KIB,
    MUX_MAX_STREAMS = 512,
    MUX_MAX_MESSAGE = FRAME_MAX_PAYLOAD,
};

typedef struct {
    uint8_t kind;
    Str payload;
} MuxMessage;

typedef struct MuxStream {
    uint32_t id;
    bool attached; /* OPEN has passed on this connection */
    bool closing;  /* host: kept only until the guest confirms */
    bool gone;     /* the peer has dropped it */
    bool orphaned; /* gone because the epoch ended */

    Buf outbox;
    uint64_t acked, sent; /* offsets; the outbox starts at `acked` */

    Buf inbox;
    uint64_t consumed, reported; /* offsets; the inbox starts at `consumed` */

    void *user;
    TAILQ_ENTRY(MuxStream) link;
} MuxStream;

typedef struct {
    bool is_host;
    bool established;
    uint64_t marker, epoch;
    uint32_t last_id;
    uint64_t wasted; /* bytes received that brought no new message, for the user to throttle by */
    size_t n_streams;
    TAILQ_HEAD(, MuxStream) streams; /* by id */
    Buf in, out;
} Mux;

void mux_init_host(Mux *mux, uint64_t epoch);
void mux_init_guest(Mux *mux);
void mux_free(Mux *mux);

/* Forgets the connection, and keeps the streams. */
void mux_disconnect(Mux *mux);

/* Ends every stream. On the host, that is for a guest that has been rolled back. */
void mux_begin_epoch(Mux *mux, uint64_t epoch);

/* Host: begins the handshake on a new connection. Repeat it until `established`. */
void mux_hello(Mux *mux, uint64_t marker);
void mux_repeat_hello(Mux *mux);

/* Host: a much shorter repeat, for a connection that cannot have begun in mid-frame. */
void mux_probe(Mux *mux);

/* Processes the frames in `in`. Fails with -EPROTO if the peer breaks the rules, or -EPROTONOSUPPORT. */
int mux_receive(Mux *mux);

/* Refills an empty `out` with some data from each stream in turn. */
void mux_flush(Mux *mux);

/* Host: NULL at the limit of streams. */
MuxStream *mux_open(Mux *mux);

/* Releases the stream. A guest may do so only once it is `gone`. */
void mux_close(Mux *mux, MuxStream *stream);

/* Whether a message of any permitted size fits the window. */
bool mux_can_send(const MuxStream *stream);
void mux_send(MuxStream *stream, uint8_t kind, Str payload);

/* The next message, valid until mux_consume() or mux_receive(). */
bool mux_peek(const MuxStream *stream, MuxMessage *ret);
void mux_consume(MuxStream *stream);

/* For moving one end to another process: appends all that must outlast a connection, and reads that into a
 * Mux that has no streams yet. The streams come back with no `user`. */
void mux_save(const Mux *mux, Buf *out);
int mux_load(Mux *mux, Reader *reader);

/* NULL if there is none, or it is gone. */
MuxStream *mux_find(const Mux *mux, uint32_t id);
