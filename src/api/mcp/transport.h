/* MCP's Streamable HTTP transport, without sessions: each POST carries one message or batch, and its response
 * carries the reply. */
#pragma once

#include "api/request.h"

/* The handler of POST /v1/sandboxes/ID/mcp. Yields. */
int mcp_serve(Request *request, Error *err);
