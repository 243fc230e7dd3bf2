/* Asks the launcher for what only root can open; see launcher/mover_requests.h. */
#pragma once

#include "protocol/message.h"

/* Consumes `body`, which may be NULL. A successful reply has one descriptor. Yields. */
int ask_launcher(const char *call, json_t *body, Message *reply, Error *err);
