/* Unix and TCP sockets. Every socket made here is non-blocking and closes on exec. The caller closes it. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "async/fiber.h"
#include "base/str.h"

enum {
    UNIX_MAX_FDS = 12
};

/* Room for the descriptors that come with one message. */
typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(UNIX_MAX_FDS * sizeof(int))];
} UnixControl;

/* Replaces `path`. Only the caller's user and `group` may connect. */
int unix_listen(const char *path, gid_t group);

/* Follows no link at the end of `path`, whose folder may belong to a jailed process. */
int unix_connect(int dir, const char *path);

/* The descriptors travel with the first byte. Yields. */
int unix_send(int socket, Str bytes, const int *fds, size_t n_fds, usec_t deadline);

int unix_pair(int pair[2]);
int unix_peer_uid(int fd, uid_t *ret);

/* Returns a connected socket. Yields. */
int tcp_connect(const struct sockaddr *address, socklen_t length, usec_t deadline);

/* Returns a socket that is bound, and not yet listening. */
int tcp_bind(const struct sockaddr *address, socklen_t length);
uint16_t tcp_local_port(int fd);

/* Returns a connected socket. Yields. */
int socket_accept(int listener, usec_t deadline);

/* Returns 0 when the peer has closed, even with unread input waiting. Yields. */
int socket_wait_hangup(int fd);

void tcp_tune(int fd);

/* Makes close() reset the connection, and drop what is still unsent. */
void tcp_reset_on_close(int fd);

/* Until cancelled, runs `serve` on a fiber of `group` for each connection; `serve` closes `fd`. Further
 * peers wait in the backlog while the group has `limit` fibers. Yields. */
int socket_serve(int listener, FiberGroup *group, size_t limit, void (*serve)(void *context, int fd),
                 void *context);
