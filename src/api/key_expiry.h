/* An expired key is refused from that moment by its row alone. This ends what it still has open, and deletes
 * the row. */
#pragma once

#include "api/server.h"

/* A fiber of the server's. */
void key_expiry_run(void *server);

/* For a new key, which may be the next to expire. */
void key_expiry_reschedule(Server *server);
