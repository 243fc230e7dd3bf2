#include "async/socket_bio.h"

#include <openssl/bio.h>
#include <sys/socket.h>

#include "base/macro.h"

static int fd_of(BIO *bio) {
    return (int)(intptr_t)BIO_get_data(bio);
}

static int conclude(BIO *bio, ssize_t n, int direction) {
    BIO_clear_retry_flags(bio);
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return (int)n;
}

static int receive(BIO *bio, char *into, int size) {
    ssize_t n = recv(fd_of(bio), into, (size_t)size, 0);
    if (n == 0)
        BIO_set_flags(bio, BIO_FLAGS_IN_EOF);
    return conclude(bio, n, BIO_FLAGS_READ);
}

static int transmit(BIO *bio, const char *bytes, int size) {
    return conclude(bio, send(fd_of(bio), bytes, (size_t)size, MSG_NOSIGNAL), BIO_FLAGS_WRITE);
}

static long control(BIO *bio, int command, long number, void *pointer) {
    return command == BIO_CTRL_EOF ? BIO_test_flags(bio, BIO_FLAGS_IN_EOF) != 0 : command == BIO_CTRL_FLUSH;
}

BIO *socket_bio_new(int fd) {
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "socket"))) {
        BIO_meth_set_read(method, receive);
        BIO_meth_set_write(method, transmit);
        BIO_meth_set_ctrl(method, control);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    if (bio)
        BIO_set_data(bio, (void *)(intptr_t)fd); /* NOLINT(performance-no-int-to-ptr): never followed */
    return bio;
}
