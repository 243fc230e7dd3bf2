/* Certificates in the forms that trust stores need. No I/O. */
#pragma once

#include "base/buf.h"

/* The certificates of a PEM `bundle` as a JKS file, which every Java reads. */
void java_store_make(Str bundle, Buf *store);

/* The number by which OpenSSL looks for the gateway's CA in a folder; see openssl-rehash(1). */
uint32_t subject_hash(Str certificate);
