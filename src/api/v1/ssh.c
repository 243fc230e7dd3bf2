/* The routes behind `airlock ssh`. The SSH server runs on the user's machine, in cli/ssh_proxy/, and turns
 * what its client asks for into these requests and into ordinary commands. Each is recorded before it reaches
 * the guest. */
#include "guest_client/ssh.h"

#include "api/tunnel.h"
#include "api/v1/v1.h"
#include "http/url.h"
#include "protocol/audit_record.h"

/* Leaves out a `user` that is NULL, and a `port` that is 0. */
static int record(GuestHandle *guest, const char *action, const char *user, uint16_t port, Error *err) {
    return guest_record(guest, "ssh",
                        json_pack("{ss, so*, so*}", "action", action, "user",
                                  user ? audit_text(str_from(user)) : NULL, "port",
                                  port ? json_integer(port) : NULL),
                        err);
}

int v1_ssh_login(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    _buf_ Buf shell = {};
    const char *user = NULL;
    TRY(json_extract(request->json, err, "{s?s !}", "user", &user));
    TRY(request_guest(request, &guest, err));
    user = user ?: guest_default_user(guest);
    TRY(record(guest, "login", user, 0, err));
    TRY(guest_login_shell(guest_channel(guest), user, &shell, err));
    return respond(request, 200,
                   json_pack("{ss, ss, so?}", "id", guest_sandbox_id(guest), "user", user, "shell",
                             buf_len(&shell) ? json_sanitized(buf_str(&shell)) : NULL));
}

static int parse_stream(const Request *request, SshStream *ret, Error *err) {
    static const struct {
        const char *name;
        GuestMessage request;
    } kinds[] = {
        {"sftp", REQ_FILE_CALLS}, {"connect", REQ_CONNECT}, {"listen", REQ_LISTEN}, {"accept", REQ_ACCEPT}};
    uint64_t port = 0, listener = 0;
    TRY(query_number(request, "port", &port, err));
    TRY(query_number(request, "listener", &listener, err));
    if (port > UINT16_MAX || listener > INT32_MAX)
        return fail(err, -EINVAL, "\"port\" or \"listener\" is too large; a port is at most 65535");
    FOR_EACH(kind, kinds) {
        if (streq(kind->name, request->parameters.items[1])) {
            *ret = (SshStream){kind->request, "root", (uint16_t)port, (uint32_t)listener};
            return 0;
        }
    }
    return fail(err, -ENOENT, "there is no such stream; give sftp, connect, listen or accept");
}

int v1_ssh_stream(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    _buf_ Buf user = {};
    SshStream stream;
    TRY(parse_stream(request, &stream, err));
    TRY(request_guest(request, &guest, err));
    TRY(tunnel_require_upgrade(request, err));

    bool is_for_files = stream.request == REQ_FILE_CALLS;
    url_query_get(request->head.target, STR("user"), &user);
    if (is_for_files)
        stream.user = buf_len(&user) ? buf_cstr(&user) : guest_default_user(guest);
    TRY(record(guest, request->parameters.items[1], is_for_files ? stream.user : NULL, stream.port, err));
    return tunnel_ssh(request, guest, &stream, err);
}
