/* MCP's JSON-RPC messages, and the HTTP headers that repeat parts of them. `airlock mcp` uses this
 * too. Nothing here yields. */
#pragma once

#include "base/json.h"
#include "http/head.h"

#define MCP_META(name) "io.modelcontextprotocol/" name
#define MCP_VERSION_HEADER "MCP-Protocol-Version"
#define MCP_OUTCOME_UNKNOWN "the call may have taken effect, so check before you repeat it"

/* Accepts any object or array. NULs in strings are accepted too, so that the reply that refuses them can
 * carry the request's id. */
int mcp_parse(Str text, json_t **ret, Error *err);

/* These accept any JSON value or NULL, and what they return is borrowed from it. */

/* NULL unless the id is a string or an integer. */
json_t *mcp_id(const json_t *message);
json_t *mcp_parameter(const json_t *message, const char *name);
bool mcp_has_method(const json_t *message, const char *method);

/* The version that a request of the stateless revision carries. Others have none. */
json_t *mcp_own_version(const json_t *message);

/* For a cancellation, the id of the request to cancel. Otherwise NULL. */
json_t *mcp_cancelled_id(const json_t *message);

/* The token of a tool call whose client wants progress notifications. Otherwise NULL. */
json_t *mcp_progress_token(const json_t *message);

/* Adds the headers that the stateless revision asks for. */
void mcp_add_headers(HttpHead *head, const json_t *message);

/* Each of those headers that is present must agree with the message. The stateless revision requires them. */
int mcp_check_headers(const HttpHead *head, const json_t *message, Error *err);
