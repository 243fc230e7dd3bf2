#include "vmm/qmp.h"

#include "async/socket.h"
#include "crypto/primitives.h"

enum {
    MAX_LINE = 256 * KIB
};

static int receive(Qmp *qmp, json_t **ret, Error *err) {
    Str line, rest;
    while (!str_cut(buf_str(&qmp->conn.in), '\n', &line, &rest)) {
        int n = line.len > MAX_LINE ? -EMSGSIZE : conn_fill(&qmp->conn, qmp->deadline);
        if (n <= 0)
            return fail_code(err, n < 0 ? n : -ECONNRESET, "QEMU did not answer");
    }
    if (json_parse_object(line, ret, NULL) < 0)
        return fail(err, -EPROTO, "QEMU's answer is not JSON");
    buf_consume(&qmp->conn.in, line.len + 1);
    if (streq(json_text(*ret, "event"), "MIGRATION"))
        STR_COPY(qmp->migration, str_from(json_text(json_object_get(*ret, "data"), "status")));
    return 0;
}

int qmp_call(Qmp *qmp, const char *command, json_t *arguments, int fd, Error *err) {
    /* QEMU may still send a reply meant for a server that has died since, so each request gets a random
     * id. */
    RandomHex id = random_hex(8);
    json_auto_t *request =
        json_pack("{ss, so*, ss}", "execute", command, "arguments", arguments, "id", id.text);
    _buf_ Buf text = {};
    json_append(&text, request);
    int r = unix_send(qmp->conn.fd, buf_str(&text), &fd, fd >= 0, qmp->deadline);
    if (r < 0)
        return fail_code(err, r, "QEMU did not take a command");

    for (;;) {
        json_auto_t *reply = NULL;
        TRY(receive(qmp, &reply, err));
        if (!streq(json_text(reply, "id"), id.text))
            continue;
        STR_COPY(qmp->status, str_from(json_text(json_object_get(reply, "return"), "status")));
        if (json_object_get(reply, "return"))
            return 0;
        return fail(err, -EIO, "QEMU refused %s: %s", command,
                    json_text(json_object_get(reply, "error"), "desc"));
    }
}

int qmp_await_migration(Qmp *qmp, Error *err) {
    while (!streq(qmp->migration, "completed")) {
        json_auto_t *event = NULL;
        if (streq(qmp->migration, "failed"))
            return fail(err, -EIO, "QEMU could not transfer the guest's state");
        TRY(receive(qmp, &event, err));
    }
    return 0;
}

int qmp_open(const Vm *vm, Qmp *ret, Error *err) {
    *ret = (Qmp){.deadline = after(vm->timeout)};
    ret->conn.fd = vm_connect(vm, QMP_SOCKET, ret->deadline);
    if (ret->conn.fd < 0)
        return fail_code(err, ret->conn.fd, "QEMU did not start");
    return qmp_call(ret, "qmp_capabilities", NULL, -1, err);
}

void qmp_close(Qmp *qmp) {
    conn_close(&qmp->conn);
}
