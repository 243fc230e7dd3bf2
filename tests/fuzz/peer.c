/* What another machine of a fleet sends: frames, lists of files, names, addresses and join tokens. */
#include "fuzz.h"

#include "async/socket.h"
#include "base/fd.h"
#include "protocol/file_list.h"
#include "protocol/fleet_tls.h"
#include "protocol/peer.h"

enum {
    MAX_FRAME = 4 * KIB
};

static bool lies_within(Str part, Str whole) {
    return part.ptr >= whole.ptr && part.ptr + part.len <= whole.ptr + whole.len;
}

static void check_files(const json_t *body, Str bytes) {
    const json_t *files = json_object_get(body, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *entry = json_array_get(files, i);
        const char *name = json_text(entry, "name");
        Str content;
        if (file_list_read(entry, bytes, &content, NULL) == 0)
            assert(lies_within(content, bytes) && name[0] && name[0] != '/' && !strstr(name, ".."));
    }
}

static int handle(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    assert(json_is_object(request->body));
    check_files(request->body, buf_str(&request->bytes));
    return streq(name, "hang") ? fiber_sleep(NEVER) : peer_no_such_call(name, err);
}

static void take_note(void *context, const char *name, const json_t *body, Str bytes) {
    assert(bytes.len <= MAX_FRAME);
    check_files(body, bytes);
}

/* The input arrives while a call with the id 1 waits for its answer. */
static int converse(void *input) {
    static const PeerProtocol protocol = {handle, take_note, .max_handlers = 2, .max_frame = MAX_FRAME};
    _close_pair_ int ends[2] = {-1, -1};
    if (unix_pair(ends) < 0 ||
        send(ends[0], ((Str *)input)->ptr, MIN(((Str *)input)->len, 2 * MAX_FRAME), 0) < 0)
        abort();
    shutdown(ends[0], SHUT_WR);

    _peer_ Peer *peer = peer_new(&(Conn){.fd = fd_take(&ends[1])}, "the peer", &protocol, NULL);
    _peer_message_ PeerMessage reply = {};
    int r = peer_call(peer, "files", &(PeerMessage){}, &reply, NEVER, &(Error){});
    assert(r < 0 ? r != -ECANCELED : json_is_object(reply.body));
    check_files(reply.body, buf_str(&reply.bytes));
    return peer_wait_closed(peer, NEVER);
}

static void check_text(Str input) {
    Str host;
    uint16_t port;
    JoinToken token;
    if (node_name_check(input, &(Error){}) == 0)
        assert(input.len <= NODE_NAME_MAX && str_is_word(input, "-."));
    if (fleet_address_parse(input, &host, &port, &(Error){}) == 0)
        assert(lies_within(host, input) && host.len > 0 && !str_has_control(input) && port > 0);
    if (join_token_parse(input, &token, &(Error){}) == 0)
        assert(lies_within(token.secret, input) && lies_within(token.ca_digest, input) &&
               token.ca_digest.len == sizeof(Sha256) - 1);
}

static void fuzz(Str input) {
    json_auto_t *envelope = NULL;
    Str bytes;
    int length = peer_frame_parse(input, 0, &envelope, &bytes);
    assert(length <= 0 || (json_is_object(envelope) && (size_t)length <= input.len &&
                           lies_within(bytes, str_head(input, (size_t)length))));
    check_text(input);
    if (length > 0)
        fiber_main(converse, &input);
}
