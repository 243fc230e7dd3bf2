/* Guest init's end of the byte stream that carries the channel: vsock, or a virtio serial port. */
#pragma once

#include "base/error.h"
#include "protocol/mux.h"

/* `transport` is "vsock" or "serial". */
int transport_open(const char *transport, Error *err);

/* These move what bytes they can, and never block. */
void transport_read(Mux *mux);
void transport_write(Mux *mux);
