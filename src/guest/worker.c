#include "guest/worker.h"

#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "guest/account.h"

/* Between guest init and child a message is one packet: its kind, then its payload. */
enum {
    MAX_PACKET = 1 + MUX_MAX_MESSAGE
};

static ssize_t send_packet(int fd, uint8_t kind, Str payload) {
    return writev(fd, (struct iovec[]){{&kind, 1}, {(char *)payload.ptr, payload.len}}, 2);
}

int worker_send(GuestMessage kind, Str payload) {
    return send_packet(WORKER_FD, kind, payload) < 0 ? -EPIPE : 0;
}

int worker_receive(Str *ret) {
    static char packet[MAX_PACKET];
    static bool ended;
    ssize_t n = 1;
    while (!ended && n == 1) {
        if ((n = read(WORKER_FD, packet, sizeof(packet))) <= 0)
            return -EPIPE;
        ended = packet[0] != MSG_DATA;
    }
    *ret = ended ? STR("") : (Str){packet + 1, (size_t)n - 1};
    return 0;
}

/* The first field with a tag counts, so the resolved paths go in front of the given ones. */
static void resolve_paths(const Account *account, Str given, Buf *fields) {
    static const GuestTag tags[] = {TAG_PATH, TAG_TARGET};
    FOR_EACH(tag, tags) {
        _free_ char *path = account_resolve(account, field_get(given, *tag));
        field_put(fields, *tag, str_from(path));
    }
}

/* No shell does this for ID:~/file. The rest of the path stays as it is, with any final slash. */
static void expand_tildes(const Account *account, Str given, Buf *fields) {
    static const GuestTag tags[] = {TAG_PATH, TAG_TARGET};
    FOR_EACH(tag, tags) {
        Str rest = field_get(given, *tag);
        if (!str_strip_prefix(&rest, STR("~")) || (rest.len > 0 && rest.ptr[0] != '/'))
            continue;
        _free_ char *path = xasprintf("%s%.*s", account->home, (int)rest.len, rest.ptr);
        field_put(fields, *tag, str_from(path));
    }
}

static int work_as_user(const Request *request, Buf *result, Error *err) {
    Account account;
    _buf_ Buf fields = {};
    uint64_t flags = field_uint(request->fields, TAG_FLAGS);
    _free_ char *user = field_text(request->fields, TAG_USER);
    TRY(account_find(user, &account, err));
    if (flags & FLAG_FROM_HOME)
        resolve_paths(&account, request->fields, &fields);
    else
        expand_tildes(&account, request->fields, &fields);
    buf_append(&fields, request->fields);
    if (flags & FLAG_PRIVILEGED && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return fail_errno(err, "cannot keep root's rights");
    TRY(account_assume(&account, err));
    return ((const Worker *)request->handler)->work(buf_str(&fields), result, err);
}

static _Noreturn void run_child(const Request *request, int fd) {
    Buf result = {};
    Error err = {};
    if (dup2(fd, WORKER_FD) < 0 || close_range(WORKER_FD + 1, ~0U, 0) < 0)
        _exit(1);
    int r = work_as_user(request, &result, &err);
    if (r < 0)
        request_describe_failure(&result, r, &err);
    worker_send(r < 0 ? MSG_FAILED : MSG_DONE, buf_str(&result));

    /* Leaving with input unread would reset the socket, and take the answer with it. */
    for (char unread; read(WORKER_FD, &unread, 1) > 0;) {
    }
    _exit(0);
}

int worker_start(Request *request, Error *err) {
    WorkerState *state = request->state;
    state->child = LOOP_FD_CLOSED;
    _close_pair_ int ends[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (pid < 0)
        return fail(err, -EAGAIN, "the sandbox cannot start a process: %s; end some of its commands",
                    strerror(errno));
    if (pid == 0)
        run_child(request, ends[1]);
    loop_fd_start(&state->child, fd_take(&ends[0]));
    return REQUEST_PENDING;
}

int worker_step(Request *request, Error *err) {
    static Buf packet;
    LoopFd *child = &((WorkerState *)request->state)->child;
    for (MuxMessage message; child->writable && mux_peek(request->stream, &message);)
        if ((child->writable = send_packet(child->fd, message.kind, message.payload) >= 0))
            request_consume(request);

    buf_clear(&packet);
    int n = loop_fd_read(child, &packet, MAX_PACKET);
    if (n == -EAGAIN)
        return REQUEST_PENDING;
    if (n <= 0)
        return fail(err, -EIO, "the sandbox's process for this request was killed; try again");

    GuestMessage kind = (uint8_t)buf_str(&packet).ptr[0];
    Str payload = str_skip(buf_str(&packet), 1);
    if (kind == MSG_FAILED)
        return fail(err, -(int)field_uint(payload, TAG_ERRNO), "%.*s", (int)field_get(payload, TAG_TEXT).len,
                    field_get(payload, TAG_TEXT).ptr);
    if (kind == MSG_DONE) {
        buf_append(&request->result, payload);
        return REQUEST_DONE;
    }
    request_send(request, kind, payload);
    return REQUEST_PENDING;
}

void worker_release(Request *request) {
    loop_fd_close(&((WorkerState *)request->state)->child);
}
