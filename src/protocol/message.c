#include "protocol/message.h"

#include <assert.h>
#include <sys/socket.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"

void message_add_fd(Message *message, int fd) {
    assert(message->n_fds < MESSAGE_MAX_FDS);
    message->fds[message->n_fds++] = fd;
}

int message_take_fd(Message *message, size_t index) {
    return index < message->n_fds && message->fds[index] >= 0 ? fd_take(&message->fds[index]) : -EBADF;
}

void message_free(Message *message) {
    json_decref(message->body);
    for (size_t i = 0; i < message->n_fds; i++)
        fd_close(&message->fds[i]);
    *message = (Message){};
}

int message_send(int socket, const Message *message, usec_t deadline) {
    _buf_ Buf text = {}, wire = {};
    json_append(&text, message->body);
    buf_put_blob(&wire, buf_str(&text));

    return unix_send(socket, buf_str(&wire), message->fds, message->n_fds, deadline);
}

static int collect_fds(struct msghdr *header, Message *message) {
    int r = header->msg_flags & MSG_CTRUNC ? -EMFILE : 0;
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item && message; item = CMSG_NXTHDR(header, item)) {
        if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(item) + at, sizeof(fd));
            if (message->n_fds < MESSAGE_MAX_FDS) {
                message_add_fd(message, fd);
            } else {
                close(fd);
                r = -EBADMSG;
            }
        }
    }
    return r;
}

/* Never reads past `count`, so descriptors stay with their message. With no `message`, none is taken. */
static int receive_exactly(int socket, size_t count, Buf *out, Message *message, usec_t deadline) {
    while (buf_len(out) < count) {
        UnixControl control;
        size_t wanted = count - buf_len(out);
        struct msghdr header = {
            .msg_iov = &(struct iovec){buf_reserve(out, wanted), wanted},
            .msg_iovlen = 1,
            .msg_control = &control,
            .msg_controllen = message ? sizeof(control) : 0,
        };
        ssize_t n = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
        if (n == 0)
            return -ECONNRESET;
        if (n < 0 && errno != EAGAIN)
            return negative_errno();
        TRY(n < 0 ? fd_wait(socket, POLLIN, deadline) : collect_fds(&header, message));
        buf_commit(out, (size_t)MAX(n, 0));
    }
    return 0;
}

int message_receive(int socket, size_t limit, bool takes_fds, Message *ret, usec_t deadline) {
    _message_ Message message = {};
    _buf_ Buf prefix = {}, text = {};
    TRY(fiber_maybe_yield());
    TRY(receive_exactly(socket, 4, &prefix, takes_fds ? &message : NULL, deadline));
    size_t length = read_u32(&(Reader){.rest = buf_str(&prefix)});
    if (length > limit)
        return -EMSGSIZE;
    TRY(receive_exactly(socket, length, &text, NULL, deadline));
    if (json_parse_object(buf_str(&text), &message.body, NULL) < 0)
        return -EBADMSG;
    *ret = message;
    message = (Message){};
    return 0;
}
