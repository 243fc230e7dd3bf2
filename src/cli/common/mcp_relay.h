/* MCP's stdio transport: each line of stdin is posted to a sandbox's MCP route on a connection of its own,
 * and each answer is a line of stdout. */
#pragma once

#include "async/fiber.h"
#include "client/client.h"

typedef struct {
    const char *sandbox;
    bool may_start_server; /* the last one was started by a client, and so nobody else will bring it back */
    bool is_ready;         /* for tools; all else is passed on at once */
    bool is_writing;
    int output_result;
    Cond changed;
    LIST_HEAD(, Errand) errands;
    size_t n_errands;
} McpRelay;

/* Until stdin ends, and a little longer for the answers that are due. */
int mcp_relay_run(McpRelay *relay, Error *err);

void mcp_relay_set_ready(McpRelay *relay);
