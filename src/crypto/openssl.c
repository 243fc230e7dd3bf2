#include "crypto/openssl.h"

const char *tls_reason(void) {
    return ERR_reason_error_string(ERR_peek_last_error()) ?: "no reason given";
}

X509 *tls_parse_certificate(Str pem) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    return input ? PEM_read_bio_X509(input, NULL, NULL, NULL) : NULL;
}

EVP_PKEY *tls_parse_key(Str pem) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    return input ? PEM_read_bio_PrivateKey(input, NULL, NULL, (void *)"") : NULL;
}
