/* envd's watches on folders. See routes.h. */
#pragma once

#include "api/request.h"

/* Streams the changes. */
int envd_watch(Request *request, Error *err);

/* For a client that polls. The server keeps the watch until it is removed, its sandbox is removed, or nobody
 * has polled it for an hour. */
int envd_create_watcher(Request *request, Error *err);
int envd_poll_watcher(Request *request, Error *err);
int envd_remove_watcher(Request *request, Error *err);
