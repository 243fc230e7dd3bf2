/* Reads the server name (SNI) from the ClientHello of a connection that is relayed. No I/O. */
#pragma once

#include "base/buf.h"

/* Whether a server might take `bytes`, which is not empty, for the start of TLS. */
bool hello_may_begin(Str bytes);

/* Returns 0 if it needs more bytes, -EBADMSG for a malformed hello, and otherwise 1. It appends to `name`
 * only if this is TLS and has SNI. With `expects_tls`, anything that a lenient server might take for TLS
 * counts as TLS. */
int hello_read_name(Str bytes, bool expects_tls, Buf *name);
