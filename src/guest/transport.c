#include "guest/transport.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/boot.h"
#include "guest/loop.h"
#include "protocol/guest.h"

#define SERIAL_PORTS "/sys/class/virtio-ports"

enum {
    READ_SIZE = 64 * KIB
};

static LoopFd listener = {.fd = -1}, connection = {.fd = -1};

static int listen_on_vsock(Error *err) {
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = GUEST_VSOCK_PORT};
    _close_ int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 16) < 0)
        return fail_errno(err, "cannot listen on vsock");
    loop_fd_start(&listener, fd_take(&fd));
    return 0;
}

static int open_serial_port(Error *err) {
    _strv_ Strv ports = {};
    if (list_folder(AT_FDCWD, SERIAL_PORTS, &ports) < 0 || ports.count != 1)
        return fail(err, -ENODEV, "there is not exactly one port in " SERIAL_PORTS);
    _free_ char *path = xasprintf("/dev/%s", ports.items[0]);
    loop_fd_start(&connection, TRY(open_device(path, O_RDWR, err)));
    return 0;
}

int transport_open(const char *transport, Error *err) {
    return transport && streq(transport, "vsock") ? listen_on_vsock(err) : open_serial_port(err);
}

/* A serial port stays open across the host's connections, and reports a hang-up out of order with its data.
 * So there it is ignored, and the channel's handshake detects a new connection. */
static void drop_connection(Mux *mux) {
    if (listener.fd < 0)
        return;
    loop_fd_close(&connection);
    mux_disconnect(mux);
}

static void accept_newest(Mux *mux) {
    while (listener.readable) {
        struct sockaddr_vm peer = {};
        _close_ int fd =
            accept4(listener.fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}, SOCK_CLOEXEC);
        listener.readable = fd >= 0 || errno == ECONNABORTED;
        if (fd >= 0 && peer.svm_cid == VMADDR_CID_HOST) {
            drop_connection(mux);
            loop_fd_start(&connection, fd_take(&fd));
        }
    }
}

/* A serial port gives only a page for each read, which is too little for a turn of the loop. */
void transport_read(Mux *mux) {
    accept_newest(mux);
    int n = 1;
    for (size_t total = 0; n > 0 && total < READ_SIZE; total += (size_t)n)
        n = loop_fd_read(&connection, &mux->in, READ_SIZE);
    if (mux_receive(mux) < 0 || (n <= 0 && n != -EAGAIN))
        drop_connection(mux);
}

void transport_write(Mux *mux) {
    mux_flush(mux);
    if (buf_len(&mux->out) == 0)
        return;
    int n = loop_fd_write(&connection, buf_str(&mux->out));
    if (n >= 0)
        buf_consume(&mux->out, (size_t)n);
    else if (n != -EAGAIN)
        drop_connection(mux);
}
