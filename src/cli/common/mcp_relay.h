/* MCP's stdio transport: each line of stdin is posted to a sandbox's MCP route on a connection of its own,
 * and each answer is a line of stdout. */
#pragma once

#include "async/fiber.h"
#include "client/client.h"

typedef struct {
    const char *sandbox;
    bool may_start_server; /* no service manager will restart the server, so we must */
    bool is_ready;         /* tool calls wait for this; other messages do not */
    Lock writing;
    int output_result;
    Cond changed;
    LIST_HEAD(, PendingCall) calls;
    size_t n_calls;
} McpRelay;

/* Runs until stdin ends, then waits a few seconds for outstanding answers. Yields. */
int mcp_relay_run(McpRelay *relay, Error *err);

void mcp_relay_set_ready(McpRelay *relay);
