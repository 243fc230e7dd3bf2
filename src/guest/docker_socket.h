/* Starts Docker's daemon when a client first connects to it, as systemd does on other machines. So a sandbox
 * that does not use Docker spends nothing on it. */
#pragma once

/* Begins to listen, unless it has already, and opens the socket to the group `docker` if there is one. */
void docker_socket_open(void);

void docker_socket_step(void);
