#include "test.h"

#include <sys/socket.h>

#include "async/fiber.h"
#include "async/tls.h"
#include "crypto/certificate.h"

typedef struct {
    Conn server, client;
    Buf text;
    bool updates_keys;
} Pair;

static void pair_free(Pair *pair) {
    conn_close(&pair->server);
    conn_close(&pair->client);
    buf_free(&pair->text);
}

static void accept_client(void *server) {
    _key_pair_ KeyPair keys = {};
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_server_method());
    assert_ok(certificate_create_ca("test", false, &keys, NULL));
    assert_true(SSL_CTX_use_certificate(context, keys.certificate) &&
                SSL_CTX_use_PrivateKey(context, keys.key));
    SSL *session = SSL_new(context);
    SSL_set_accept_state(session);
    assert_ok(conn_start_tls(server, session, NEVER));
}

static void connect_pair(Pair *pair) {
    int fds[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
    *pair = (Pair){{fds[0]}, {fds[1]}};
    _group_ FiberGroup server = {};
    fiber_spawn(&server, accept_client, &pair->server);
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_client_method());
    SSL *session = SSL_new(context);
    SSL_set_connect_state(session);
    assert_ok(conn_start_tls(&pair->client, session, NEVER));
    assert_ok(fiber_group_wait_below(&server, 1, NEVER));
}

static void write_in_pieces(void *argument) {
    Pair *pair = argument;
    for (Str rest = buf_str(&pair->text); rest.len > 0;) {
        Str piece = str_head(rest, 1 + any_below(any_below(2) ? 200 * KIB : 100));
        if (pair->updates_keys)
            SSL_key_update(pair->server.tls, SSL_KEY_UPDATE_NOT_REQUESTED);
        assert_ok(conn_write(&pair->server, piece, NEVER));
        rest = str_skip(rest, piece.len);
    }
    conn_shutdown_write(&pair->server);
}

FIBER_TEST(tls_carries_writes_of_any_size_whole_and_in_order) {
    FOR_EACH_CASE(20) {
        _cleanup_(pair_free) Pair pair;
        connect_pair(&pair);
        int room = (int)any_below(300 * KIB);
        assert_ok(setsockopt(pair.server.fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room)));
        if (any_below(2))
            conn_expect_traffic(&pair.client);
        pair.updates_keys = any_below(2);
        any_text(&pair.text, 0, 600 * KIB, NULL);

        _group_ FiberGroup writer = {};
        fiber_spawn(&writer, write_in_pieces, &pair);
        int r;
        while ((r = conn_fill(&pair.client, after(MINUTE))) > 0) {
        }
        assert_int_equal(r, 0);
        assert_true(str_equal(buf_str(&pair.client.in), buf_str(&pair.text)));
    }
}

FIBER_TEST(a_reset_behind_a_full_record_is_not_taken_for_the_end) {
    _cleanup_(pair_free) Pair pair;
    connect_pair(&pair);
    any_text(&pair.text, 16 * KIB, 16 * KIB, NULL);
    assert_ok(conn_write(&pair.server, buf_str(&pair.text), NEVER));
    assert_ok(conn_write(&pair.client, STR("unread, so closing resets"), NEVER));
    conn_close(&pair.server);

    assert_int_equal(conn_fill(&pair.client, NEVER), 16 * KIB);
    assert_fails(conn_fill(&pair.client, NEVER), -ECONNRESET);
}
