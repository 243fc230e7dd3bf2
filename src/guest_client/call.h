/* One request to guest init, and the stream of messages that belongs to it.
 *
 * The other modules of this folder open calls, and decode what comes back into plain structs. Code outside it
 * only holds a Call, moves bytes through it, and closes it. Root in the guest controls every byte of a reply,
 * so each is checked for its kind and size, and its text is left for the caller to escape.
 *
 * A Call must not move while it is open, and must be closed before its Channel is freed, even if opening it
 * failed. One fiber may write to it while another reads. Time for which the channel is asleep does not count
 * against any deadline. Every function that takes an Error yields. */
#pragma once

#include "guest_client/channel.h"
#include "protocol/guest.h"

/* How long guest init may take over a reply that needs no long work. */
#define GUEST_REPLY_TIMEOUT (2 * MINUTE)

typedef struct {
    Channel *channel;
    MuxStream *stream;
    Cond changed;
    Buf payload;          /* of the message that was received last */
    bool is_housekeeping; /* it does not count as use of the sandbox */
} Call;

/* Returns 1 with the next bytes of a download, valid until the next read, or 0 at its end. */
int call_read(Call *call, Str *ret, usec_t deadline, Error *err);

/* Sends bytes of an upload. Returns 0, or 1 if the guest has already replied: stop writing then, and finish
 * the call to learn why. */
int call_write(Call *call, Str bytes, usec_t deadline, Error *err);

/* Tells the guest that no more bytes will come. Returns as call_write() does. */
int call_end_input(Call *call, usec_t deadline, Error *err);

/* Waits for the guest's final reply, which says whether the request succeeded. */
int call_wait_done(Call *call, usec_t deadline, Error *err);

/* Waits until a message has arrived, and leaves it unread. */
int call_await(Call *call, usec_t deadline, Error *err);

/* Whether a message has arrived, so that reading it will not yield. */
bool call_has_message(const Call *call);

/* Whether the guest has dropped the request, or was rolled back or booted anew since it was opened. */
bool call_is_broken(const Call *call);

static inline bool call_is_open(const Call *call) {
    return call->stream;
}

/* The error for a reply that an honest guest would not send. */
int call_protocol_error(Error *err);

/* Cancels the request if it has not ended. A zeroed Call may be closed. */
void call_close(Call *call);
#define _call_ _cleanup_(call_close)

/* The rest is for this folder alone. `fields` are encoded as the guest protocol's header describes. */

int call_open(Channel *channel, GuestMessage request, Str fields, Call *call, Error *err);

/* The payload is valid until the next receive. MSG_FAILED comes back as an error. */
int call_receive(Call *call, MuxMessage *ret, usec_t deadline, Error *err);

/* Returns 1 with the payload of a message of this kind, which is never empty, or 0 at MSG_DONE. */
int call_receive_item(Call *call, GuestMessage kind, Str *ret, usec_t deadline, Error *err);

/* Receives MSG_DONE, and appends its fields to `result` unless that is NULL. */
int call_finish(Call *call, Buf *result, usec_t deadline, Error *err);

/* Opens, finishes and closes a call. */
int call_once(Channel *channel, GuestMessage request, Str fields, usec_t timeout, Buf *result, Error *err);
