/* Where the server is: the home's socket, or AIRLOCK_URL. */
#pragma once

#include "async/conn.h"
#include "base/error.h"
#include "http/head.h"

/* NULL for the socket. */
const char *endpoint_url(void);

/* -ENOENT if no server is there, or -ECONNREFUSED if a local one has left its socket behind. */
int endpoint_connect(Conn *conn, Error *err);

/* Adds Host, and the key and the tenant from the environment. */
int endpoint_address(HttpHead *request, Buf *storage, Error *err);
