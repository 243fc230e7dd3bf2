/* envd is the daemon that E2B runs in each guest, and through which its SDKs run commands and handle files.
 * Airlock's guests do not run it. The server answers its API instead, by making calls to guest init.
 *
 * A request arrives here once api/e2b/traffic.h has checked its token. So every handler in this folder finds
 * a guest that is awake in `request->guest`. All of them yield. */
#pragma once

#include "api/request.h"

int envd_serve(Request *request, Error *err);
