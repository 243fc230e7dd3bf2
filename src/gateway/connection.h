/* Decides what happens to each TCP connection from the guest: it is refused, relayed or inspected. */
#pragma once

/* Serves one accepted socket to its end, and closes it. `gateway` is the Gateway. Yields. */
void connection_serve(void *gateway, int fd);
