/* A socket for OpenSSL. Its own uses read() and write(), which take a detour through the file layer. */
#pragma once

#include <openssl/types.h>

/* It does not own `fd`. NULL without memory. */
BIO *socket_bio_new(int fd);
