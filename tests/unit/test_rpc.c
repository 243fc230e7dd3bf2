#include "test.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "protocol/grant.h"
#include "protocol/rpc.h"

static int echo(void *context, Message *request, Message *reply, Error *err) {
    reply->body = json_incref(request->body);
    message_add_fd(reply, TRY(message_take_fd(request, 0)));
    return 0;
}

static int hang(void *context, Message *request, Message *reply, Error *err) {
    return fiber_sleep(NEVER);
}

static int refuse(void *context, Message *request, Message *reply, Error *err) {
    return ERR_QUOTA_EXCEEDED;
}

static int converse(void *unused) {
    static const RpcMethod methods[] = {{"echo", echo}, {"hang", hang}, {"refuse", refuse}, {}};
    static const RpcProtocol protocol = {.peer = "the peer", .methods = methods, .limit = MESSAGE_SMALL};
    int ends[2];
    Error err;
    assert_ok(unix_pair(ends));
    _rpc_ Rpc *client = rpc_new(ends[0], &protocol, NULL), *server = rpc_new(ends[1], &protocol, NULL);

    assert_fails(rpc_call(client, "hang", &(Message){}, NULL, MSEC, &err), -ETIMEDOUT);
    assert_fails(rpc_call(client, "unlisted", &(Message){}, NULL, HOUR, &err), -EOPNOTSUPP);
    assert_fails(rpc_call(client, "echo", &(Message){}, NULL, HOUR, &err), -EBADF);
    assert_mentions(err, "closed unexpectedly");
    assert_fails(rpc_call(client, "refuse", &(Message){}, NULL, HOUR, &err), ERR_QUOTA_EXCEEDED);
    assert_mentions(err, "quota is used up");

    _message_ Message request = {.body = json_pack("{ss}", "say", "hi")}, reply = {};
    message_add_fd(&request, open("/dev/zero", O_RDONLY));
    assert_ok(rpc_call(client, "echo", &request, &reply, HOUR, &err));
    assert_string_equal(json_text(reply.body, "say"), "hi");
    assert_int_equal(read(reply.fds[0], &(char){0}, 1), 1);

    request.body = json_pack("{so}", "say", json_sprintf("%*s", MESSAGE_SMALL, ""));
    assert_fails(rpc_call(client, "echo", &request, NULL, HOUR, &err), ERR_UNAVAILABLE);
    assert_mentions(err, "the peer is not running");
    assert_false(rpc_is_open(server));
    return 0;
}

TEST(calls_carry_descriptors_and_keep_to_the_table_and_the_limit) {
    assert_ok(fiber_main(converse, NULL));
}

static int count_bytes(void *context, Message *request, Message *reply, Error *err) {
    reply->body = json_pack("{si}", "bytes", (int)strlen(json_text(request->body, "say")));
    return 0;
}

static void send_much(void *client) {
    Message request = {.body = json_pack("{so}", "say", json_sprintf("%*s", (int)(2 * MIB), ""))};
    assert_fails(rpc_call(client, "count", &request, NULL, HOUR, NULL), -ECANCELED);
}

static int cancel_half_way(void *unused) {
    static const RpcMethod methods[] = {{"count", count_bytes}, {}};
    static const RpcProtocol protocol = {.peer = "the peer", .methods = methods, .limit = MESSAGE_LARGE};
    int ends[2];
    FiberGroup callers = {};
    assert_ok(unix_pair(ends));
    _rpc_ Rpc *client = rpc_new(ends[0], &protocol, NULL);

    /* Nobody reads yet, so the first is stuck in its message and the second waits for its turn. */
    fiber_spawn(&callers, send_much, client);
    fiber_spawn(&callers, send_much, client);
    assert_ok(fd_wait(ends[1], POLLIN, NEVER));
    fiber_group_stop(&callers);
    assert_true(rpc_is_open(client));
    assert_fails(rpc_call(client, "count", &(Message){}, NULL, MSEC, NULL), -ETIMEDOUT);

    _rpc_ Rpc *server = rpc_new(ends[1], &protocol, NULL);
    _message_ Message request = {.body = json_pack("{ss}", "say", "hi")}, reply = {};
    assert_ok(rpc_call(client, "count", &request, &reply, HOUR, NULL));
    assert_int_equal(json_integer_value(json_object_get(reply.body, "bytes")), 2);
    assert_true(rpc_is_open(server));
    return 0;
}

TEST(a_cancelled_send_leaves_the_link_open_for_the_others) {
    assert_ok(fiber_main(cancel_half_way, NULL));
}

TEST(a_message_is_received_whole_or_not_at_all) {
    FOR_EACH_CASE(300) {
        _close_pair_ int ends[2];
        _buf_ Buf text = {}, wire = {};
        _message_ Message received = {};
        buf_append(&text, STR("{\"text\":\""));
        any_text(&text, 0, 200, "abc {}");
        buf_append(&text, STR("\"}"));
        buf_put_blob(&wire, buf_str(&text));

        Str sent = str_head(buf_str(&wire), any_below(2) ? SIZE_MAX : any_below(buf_len(&wire)));
        assert_ok(unix_pair(ends));
        assert_ok(unix_send(ends[0], sent, NULL, 0, NEVER));
        fd_close(&ends[0]);
        int r = message_receive(ends[1], MESSAGE_SMALL, true, &received, NEVER);
        assert_int_equal(r, sent.len == buf_len(&wire) ? 0 : -ECONNRESET);
        assert_int_equal(strlen(json_text(received.body, "text")), r == 0 ? buf_len(&text) - 11 : 0);
    }
}

TEST(a_descriptor_is_refused_where_none_belongs) {
    _close_pair_ int ends[2];
    assert_ok(unix_pair(ends));
    assert_ok(unix_send(ends[0], STR("\0"), &ends[0], 1, NEVER));
    assert_true(message_receive(ends[1], MESSAGE_SMALL, false, &(Message){}, NEVER) < 0);
}

TEST(a_sandboxs_new_grant_ends_its_old_one_and_no_other) {
    static const char *const sandboxes[] = {"a", "b", "a"};
    Grants grants = {};
    GrantLink links[3];
    int ends[3][2];
    for (size_t i = 0; i < 3; i++) {
        _message_ Message request = {.body = json_pack("{ss}", "sandbox", sandboxes[i])};
        assert_ok(unix_pair(ends[i]));
        message_add_fd(&request, ends[i][0]);
        assert_ok(grant_open(&grants, &links[i], &request));
    }
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(fd_wait(ends[i][1], POLLIN, 0), i == 0 ? 0 : -ETIMEDOUT);
}
