/* The QEMU driver's transfer of a guest's state, against a stand-in for QEMU 11. The system tests run on
 * whichever QEMU is installed, and older ones accept more. */
#include "test.h"

#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"
#include "base/fs.h"
#include "vmm/driver.h"
#include "vmm/qmp.h"

typedef struct {
    int listener;
    Buf state; /* sent by "migrate", and filled by "migrate-incoming" */
} FakeQemu;

/* The driver waits for each reply, so a read gives exactly one command. Returns NULL once it has hung up. */
static json_t *receive_command(int fd, int *passed) {
    char text[KIB];
    UnixControl control = {};
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof(text)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    json_t *command = NULL;
    assert_ok(fd_wait(fd, POLLIN, NEVER));
    ssize_t length = recvmsg(fd, &message, 0);
    if (length <= 0)
        return NULL;
    if (message.msg_controllen > 0)
        memcpy(passed, CMSG_DATA(&control.header), sizeof(int));
    assert_ok(json_parse_object((Str){text, (size_t)length}, &command, NULL));
    return command;
}

static void migrate(FakeQemu *qemu, bool is_incoming, int fd) {
    _conn_ Conn stream = {.fd = fd};
    struct stat status;
    assert_ok(fstat(fd, &status));
    assert_true(S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode));
    if (!is_incoming) {
        assert_ok(conn_write(&stream, buf_str(&qemu->state), NEVER));
        return;
    }
    while (conn_fill(&stream, NEVER) > 0)
        buf_move(&qemu->state, &stream.in);
}

static void serve_monitor(void *argument) {
    FakeQemu *qemu = argument;
    _conn_ Conn monitor = {.fd = socket_accept(qemu->listener, NEVER)};
    _close_ int passed = -1;
    for (json_t *command; (command = receive_command(monitor.fd, &passed)); json_decref(command)) {
        _buf_ Buf reply = {};
        const char *name = json_text(command, "execute");
        buf_printf(&reply, "{\"id\": \"%s\", \"return\": {}}\n", json_text(command, "id"));
        assert_ok(conn_write(&monitor, buf_str(&reply), NEVER));
        if (!streq(name, "migrate") && !streq(name, "migrate-incoming"))
            continue;
        migrate(qemu, streq(name, "migrate-incoming"), fd_take(&passed));
        conn_write(&monitor, STR("{\"event\": \"MIGRATION\", \"data\": {\"status\": \"completed\"}}\n"),
                   NEVER);
    }
}

static int save_and_restore(void *unused) {
    _close_ int folder = open_folder(AT_FDCWD, "."), listener = unix_listen(QMP_SOCKET, getgid()),
                file = open_at(AT_FDCWD, "state", O_RDWR | O_CREAT, 0600);
    const Vm vm = {.process = -1, .sockets = folder, .timeout = MINUTE};
    FakeQemu source = {listener}, target = {listener};
    FiberGroup group = {};
    FOR_EACH_CASE(1)
        any_text(&source.state, MIB, MIB + KIB, NULL); /* more than a socket holds */

    fiber_spawn(&group, serve_monitor, &source);
    assert_ok(qemu_driver.snapshot(&vm, file, NULL));
    fiber_spawn(&group, serve_monitor, &target);
    assert_ok(qemu_driver.restore(&vm, file, true, NULL));
    assert_ok(fiber_group_wait_below(&group, 1, NEVER));
    assert_true(str_equal(buf_str(&target.state), buf_str(&source.state)));
    buf_free(&source.state);
    buf_free(&target.state);
    return 0;
}

TEST(qemu_is_never_asked_to_migrate_to_a_regular_file) {
    enter_scratch_folder();
    assert_ok(fiber_main(save_and_restore, NULL));
}
