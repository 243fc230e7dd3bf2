/* The agent's end of the byte stream to the host: vsock, or a virtio serial port. */
#pragma once

#include "base/error.h"
#include "protocol/mux.h"

/* `transport` is "vsock" or "serial". */
int link_open(const char *transport, Error *err);

void link_read(Mux *mux);
void link_write(Mux *mux);
