/* The Model Context Protocol, in both its eras. Up to 2025-11-25 a client begins with `initialize`; from
 * 2026-07-28 each request carries its own version. Nothing here depends on an earlier message in either. */
#pragma once

#include "api/mcp/message.h"
#include "sandbox/sandbox.h"

typedef struct {
    unsigned status;
    json_t *body; /* NULL if the message calls for no answer */
} McpReply;

/* `message` may be a batch. */
McpReply mcp_answer(Sandbox *sandbox, const HttpHead *head, const json_t *message);

McpReply mcp_parse_error(const Error *why);

/* What to answer when `message` could not be served at all, or NULL if it calls for no answer. */
json_t *mcp_failure(const json_t *message, const Error *why);
