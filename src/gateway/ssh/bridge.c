#include "gateway/ssh/bridge.h"

#include <libssh/server.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* see channel.c */

enum {
    MAX_REQUESTS = 1024, /* in one list */
    MAX_HELD = 16 * MIB, /* of all lists' text */
};

static size_t held;

static size_t text_size(ssh_message request) {
    const char *const texts[] = {ssh_message_channel_request_command(request),
                                 ssh_message_channel_request_subsystem(request),
                                 ssh_message_channel_request_env_name(request),
                                 ssh_message_channel_request_env_value(request),
                                 ssh_message_channel_request_pty_term(request),
                                 ssh_message_channel_request_x11_auth_cookie(request),
                                 ssh_message_channel_request_x11_auth_protocol(request),
                                 ssh_message_global_request_address(request)};
    size_t size = 0;
    FOR_EACH(text, texts)
        size += str_from(*text).len;
    return size;
}

void ssh_bridge_fail(SshBridge *bridge, int result, const Error *why) {
    if (bridge->result == 0) {
        bridge->result = result;
        bridge->error = *why;
    }
    cond_broadcast(&bridge->changed);
}

void ssh_requests_add(SshBridge *bridge, SshRequests *requests, ssh_message request) {
    if (requests->count < MAX_REQUESTS && held + text_size(request) <= MAX_HELD) {
        held += text_size(request);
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
    held -= text_size(oldest);
    memmove((void *)requests->items, (void *)(requests->items + 1), --requests->count * sizeof(ssh_message));
    return oldest;
}

void ssh_requests_free(SshRequests *requests) {
    ARRAY_FOR_EACH(request, requests) {
        held -= text_size(*request);
        ssh_message_free(*request);
    }
    free((void *)requests->items);
    *requests = (SshRequests){};
}

int ssh_bridge_wait(SshBridge *bridge, const SshLink *link, usec_t deadline) {
    int r = link->has_ended ? -ECONNRESET : cond_wait(&bridge->changed, deadline);
    if (r == -ETIMEDOUT)
        ssh_bridge_fail(bridge, r, &(Error){"a request over SSH has had no answer"});
    return r;
}
