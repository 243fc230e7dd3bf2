/* MCP's JSON-RPC messages, and the HTTP headers that repeat parts of them. `airlock mcp` shares this. */
#pragma once

#include "base/json.h"
#include "http/head.h"

#define MCP_META(name) "io.modelcontextprotocol/" name
#define MCP_VERSION_HEADER "MCP-Protocol-Version"
#define MCP_OUTCOME_UNKNOWN "the call may have taken effect, so check before you repeat it"

/* Any object or array. Its strings may hold NULs, so that a call with one can be refused by its id. */
int mcp_parse(Str text, json_t **ret, Error *err);

/* Each of these takes any value, or NULL, and borrows from it. */

/* NULL unless it has a valid one. */
json_t *mcp_id(const json_t *message);
json_t *mcp_parameter(const json_t *message, const char *name);
bool mcp_has_method(const json_t *message, const char *method);

/* The version that a request of the stateless revision carries. Others have none. */
json_t *mcp_own_version(const json_t *message);

/* The id of the request that it cancels, if it does. */
json_t *mcp_cancelled_id(const json_t *message);

/* Adds the headers that the stateless revision asks for. */
void mcp_add_headers(HttpHead *head, const json_t *message);

/* Those that are there must agree with the message, and the stateless revision needs them all. */
int mcp_check_headers(const HttpHead *head, const json_t *message, Error *err);
