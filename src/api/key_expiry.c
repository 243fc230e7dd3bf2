#include "api/key_expiry.h"

#include "base/log.h"
#include "store/api_keys.h"

/* Keys expire by the wall clock, which may jump while we wait. */
#define MAX_WAIT (10 * SEC)

/* Connections go first, since deleting may fail on a full disk. */
static int end_expired_keys(Server *server, Error *err) {
    json_auto_t *keys = NULL;
    usec_t now = clock_wall();
    TRY(store_list_expired_keys(server->node.database, now, &keys, err));
    for (size_t i = 0; i < json_array_size(keys); i++) {
        server_disconnect_key(server, json_text(json_array_get(keys, i), "id"), NULL);
        TRY(fiber_maybe_yield());
    }
    return json_array_size(keys) ? store_remove_expired_keys(server->node.database, now, err) : 0;
}

/* Gives the deadline for the next round. */
static int run_round(Server *server, usec_t *ret, Error *err) {
    usec_t next;
    TRY(end_expired_keys(server, err));
    TRY(store_next_key_expiry(server->node.database, &next, err));
    usec_t now = clock_wall();
    *ret = next == NEVER ? NEVER : after(MIN(MAX(next, now) - now, MAX_WAIT));
    return 0;
}

void key_expiry_run(void *argument) {
    Server *server = argument;
    for (int r = 0; r != -ECANCELED;) {
        Error err = {};
        usec_t deadline = after(MAX_WAIT);
        server->has_new_key = false;
        if (run_round(server, &deadline, &err) < 0 && !server->node.stopping)
            log_line("cannot delete the expired keys: %s", err.message);
        r = cond_wait(&server->key_added, server->has_new_key ? clock_now() : deadline);
    }
}

void key_expiry_reschedule(Server *server) {
    server->has_new_key = true;
    cond_broadcast(&server->key_added);
}
