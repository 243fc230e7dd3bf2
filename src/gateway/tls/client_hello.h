/* The name that a TLS client asks for, on a connection that is not inspected. */
#pragma once

#include "base/buf.h"

/* Whether a server might take these bytes, of which there are some, for the start of TLS. */
bool hello_may_begin(Str bytes);

/* Returns 1 once it can tell, with the name in `name` unless there is none or this is not TLS; 0 if it needs
 * more bytes; or -EBADMSG. With `expects_tls`, whatever a lenient server might take for TLS counts as that.
 */
int hello_read_name(Str bytes, bool expects_tls, Buf *name);
