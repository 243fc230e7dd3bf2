/* The methods of the Model Context Protocol. Up to revision 2025-11-25, a client begins with the `initialize`
 * handshake. From 2026-07-28, the stateless revision, each request carries its own version. In both cases
 * this server keeps no state between messages. The caller owns each reply. */
#pragma once

#include "api/mcp/message.h"
#include "api/mcp/tools.h"

typedef struct {
    unsigned status;
    json_t *body; /* NULL if the message calls for no answer */
} McpReply;

/* `message` may be a batch. Yields. */
McpReply mcp_answer(const McpTarget *target, const HttpHead *head, const json_t *message);

/* A new progress notification for `request`, with the last line of the `output` so far. */
json_t *mcp_progress(const json_t *request, uint64_t seconds, Str output);

McpReply mcp_parse_error(const Error *why);

/* The reply to a message that never reached the server, for `airlock mcp`. NULL if it needs no reply. */
json_t *mcp_failure(const json_t *message, const Error *why);
