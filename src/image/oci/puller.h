/* The host process that reads a registry for the server, when a client cannot pull for itself. It is confined
 * as a gateway is: it has no files, and only the sockets that the dialer gives it. Each serves one image, and
 * takes two kinds of message from template/build/pull.c:
 *
 *     {"reference", "credentials", "registry"}   is answered with {"env", "layers": [DIFF_ID]}
 *     {"layer": INDEX} and a socket              has the plain tar stream written there, and then gets {}
 *
 * Either may be answered with {"error"}. */
#pragma once

#include "base/error.h"

/* Returns when the server hangs up. */
int puller_main(Error *err);
