#include "gateway/tls/client_hello.h"

#include "async/tls.h"

enum {
    MAX_HELLO = 64 * KIB
};

typedef struct {
    Buf *name;
    int result;
} HelloResult;

/* RFC 6066 §3: a list, which holds one name. */
static int on_hello(SSL *session, int *alert, void *unused) {
    HelloResult *hello = SSL_get_app_data(session);
    const uint8_t *bytes;
    size_t length;
    hello->result = 1;
    if (SSL_client_hello_get0_ext(session, TLSEXT_TYPE_server_name, &bytes, &length)) {
        Reader reader = {.rest = {(const char *)bytes, length}};
        bool is_valid = read_u16(&reader) == length - 2 && read_u8(&reader) == TLSEXT_NAMETYPE_host_name;
        buf_append(hello->name, read_bytes(&reader, read_u16(&reader)));
        hello->result = is_valid && !reader.failed && reader.rest.len == 0 ? 1 : -EBADMSG;
    }
    return SSL_CLIENT_HELLO_ERROR;
}

/* True too while there are too few bytes to tell. */
static bool looks_like_tls(Str bytes, bool expected) {
    const uint8_t *at = (const uint8_t *)bytes.ptr;
    if (at[0] < SSL3_RT_CHANGE_CIPHER_SPEC || at[0] > SSL3_RT_APPLICATION_DATA)
        return false;

    /* A hello, or a short record that a server would skip on its way to one. */
    return expected || bytes.len < 4 || at[3] == 0 ||
           (at[0] == SSL3_RT_HANDSHAKE &&
            (bytes.len <= SSL3_RT_HEADER_LENGTH || at[SSL3_RT_HEADER_LENGTH] == SSL3_MT_CLIENT_HELLO));
}

bool hello_may_begin(Str bytes) {
    const uint8_t *at = (const uint8_t *)bytes.ptr;
    if (at[0] & 0x80) /* a hello in the format of SSL 2 (RFC 5246 §E.2) */
        return (bytes.len < 3 || at[2] == SSL2_MT_CLIENT_HELLO) &&
               (bytes.len < 4 || at[3] == SSL3_VERSION_MAJOR);
    return looks_like_tls(bytes, bytes.len >= 3 && at[1] == SSL3_VERSION_MAJOR && at[2] > 0);
}

int hello_read_name(Str bytes, bool expects_tls, Buf *name) {
    static SSL_CTX *context;
    if (bytes.len == 0 || !looks_like_tls(bytes, expects_tls))
        return bytes.len > 0;
    if (!context) {
        context = tls_context_new(TLS_server_method());
        SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
    }

    HelloResult hello = {name, 0};
    _cleanup_(SSL_freep) SSL *session = SSL_new(context);
    BIO *input = session ? BIO_new_mem_buf(bytes.ptr, (int)MIN(bytes.len, MAX_HELLO)) : NULL;
    if (!input)
        return -ENOMEM;
    BIO_set_mem_eof_return(input, -1);
    SSL_set_bio(session, input, BIO_new(BIO_s_null()));
    SSL_set_app_data(session, &hello);
    ERR_clear_error();
    int status = SSL_get_error(session, SSL_accept(session));
    return hello.result ?: status == SSL_ERROR_WANT_READ && bytes.len < MAX_HELLO ? 0 : -EBADMSG;
}
