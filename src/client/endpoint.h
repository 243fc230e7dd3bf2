/* Finds and connects to the server: at AIRLOCK_URL if that is set, and otherwise on the home's Unix socket.
 */
#pragma once

#include "async/conn.h"
#include "base/error.h"
#include "http/head.h"

/* AIRLOCK_URL, or NULL if the socket is used. */
const char *endpoint_url(void);

/* -ENOENT if no server is there, or -ECONNREFUSED if a local one has crashed and left its socket behind.
 * Yields. */
int endpoint_connect(Conn *conn, Error *err);

/* Adds Host, and the key and the tenant from the environment. `storage` must outlive `request`. */
int endpoint_add_headers(HttpHead *request, Buf *storage, Error *err);

/* For signing in, when the key at hand may have expired. */
void endpoint_be_anonymous(void);
bool endpoint_is_anonymous(void);
