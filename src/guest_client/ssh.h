/* The guest calls behind `airlock ssh`. Both functions yield. */
#pragma once

#include "guest_client/call.h"

/* Appends the path of the user's shell, or nothing if the image has none. It may hold any bytes. */
int guest_login_shell(Channel *channel, const char *user, Buf *out, Error *err);

typedef struct {
    GuestMessage request; /* REQ_FILE_CALLS, REQ_CONNECT, REQ_LISTEN or REQ_ACCEPT */
    const char *user;
    uint16_t port;
    uint32_t listener;
} SshStream;

/* The call is then used as one from guest_connect() is. */
int guest_open_ssh_stream(Channel *channel, const SshStream *stream, Call *call, Error *err);
