#include "gateway/ssh/bridge.h"

enum {
    MAX_REQUESTS = 1024
};

void ssh_bridge_fail(SshBridge *bridge, int result, const Error *why) {
    if (bridge->result == 0) {
        bridge->result = result;
        bridge->error = *why;
    }
    cond_broadcast(&bridge->changed);
}

void ssh_requests_add(SshBridge *bridge, SshRequests *requests, ssh_message request) {
    if (requests->count < MAX_REQUESTS) {
        ARRAY_PUSH(requests, request);
        return;
    }
    ssh_message_free(request);
    ssh_bridge_fail(bridge, -EACCES, &(Error){"the client has sent too many requests at once"});
}

ssh_message ssh_requests_take(SshRequests *requests) {
    if (requests->count == 0)
        return NULL;
    ssh_message oldest = requests->items[0];
    memmove((void *)requests->items, (void *)(requests->items + 1), --requests->count * sizeof(ssh_message));
    return oldest;
}

void ssh_requests_free(SshRequests *requests) {
    ARRAY_FOR_EACH(request, requests)
        ssh_message_free(*request);
    free((void *)requests->items);
    *requests = (SshRequests){};
}

int ssh_bridge_wait(SshBridge *bridge, const SshLink *link, usec_t deadline) {
    int r = link->has_ended ? -ECONNRESET : cond_wait(&bridge->changed, deadline);
    if (r == -ETIMEDOUT)
        ssh_bridge_fail(bridge, r, &(Error){"a request over SSH has had no answer"});
    return r;
}
