/* SFTP, which scp uses too. libssh reads the requests and writes the replies. Each request becomes one of the
 * calls of protocol/file_calls.h, so the image needs no sftp-server, and the client never parses a packet
 * that a guest has made. */
#pragma once

/* A fiber's function. It takes a ProxyChannel, and frees it when the client has finished. */
void sftp_serve(void *channel);
