/* A message between two host processes: a 32-bit length, a JSON object, and perhaps descriptors.
 * protocol/rpc.h builds calls out of these. */
#pragma once

#include "async/socket.h"
#include "base/json.h"

enum {
    MESSAGE_MAX_FDS = UNIX_MAX_FDS,
    MESSAGE_SMALL = 16 * KIB, /* the limit on what a gateway may send, and on what the launcher reads */
    MESSAGE_LARGE = 16 * MIB,
};

typedef struct {
    json_t *body;
    int fds[MESSAGE_MAX_FDS];
    size_t n_fds;
} Message;

/* A message owns its descriptors. */
void message_add_fd(Message *message, int fd);

/* Moves a descriptor out of the message. -EBADF if it is not there. */
int message_take_fd(Message *message, size_t index);

void message_free(Message *message);
#define _message_ _cleanup_(message_free)

/* Yields. */
int message_send(int socket, const Message *message, usec_t deadline);

/* -ECONNRESET once the peer has closed. Unless `takes_fds` is set, a descriptor is an error. Yields. */
int message_receive(int socket, size_t limit, bool takes_fds, Message *ret, usec_t deadline);
