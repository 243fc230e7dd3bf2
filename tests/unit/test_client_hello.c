#include "test.h"

#include "async/tls.h"
#include "gateway/tls/client_hello.h"

TEST(the_name_in_a_client_hello_is_found_however_its_records_are_cut) {
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_client_method());
    _cleanup_(SSL_freep) SSL *client = SSL_new(context);
    char *sent;
    SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_tlsext_host_name(client, "a.test");
    SSL_connect(client);
    size_t length = (size_t)BIO_get_mem_data(SSL_get_wbio(client), &sent);

    FOR_EACH_CASE(300) {
        _buf_ Buf records = {}, name = {};
        for (Str rest = str_skip((Str){sent, length}, 5), piece;
             (piece = str_head(rest, 1 + any_below(200))).len; rest = str_skip(rest, piece.len)) {
            buf_append(&records, STR("\x16\x03\x01"));
            buf_put_uint(&records, piece.len, 2);
            buf_append(&records, piece);
        }
        bool expects_tls = any_below(2);
        assert_int_equal(
            hello_read_name(str_head(buf_str(&records), any_below(buf_len(&records))), expects_tls, &name),
            0);
        assert_int_equal(hello_read_name(buf_str(&records), expects_tls, &name), 1);
        assert_string_equal(buf_cstr(&name), "a.test");
    }
}

TEST(other_protocols_pass_and_what_hides_a_hello_does_not) {
    _buf_ Buf name = {};
    assert_int_equal(hello_read_name(STR("SSH-2.0"), true, &name), 1);
    assert_int_equal(hello_read_name(STR("\x16\x03\x00\x01\x85\xa6"), false, &name), 1);
    assert_fails(hello_read_name(STR("\x14\x03\x01\x00\x01\x01\x16\x03\x01"), true, &name), -EBADMSG);
    assert_true(hello_read_name(STR("\x16\x03\x01\x00\x00\x16\x03\x01"), false, &name) <= 0);
    assert_int_equal(buf_len(&name), 0);
}
