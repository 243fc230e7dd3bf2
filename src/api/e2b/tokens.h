/* A sandbox's two tokens. Each is made as a port's is, so it lasts through pauses and restarts, is another in
 * a fork, and ends with the API key that it was given to. */
#pragma once

#include "api/port_access.h"

typedef enum {
    TOKEN_ACCESS,  /* opens envd */
    TOKEN_TRAFFIC, /* opens the guest's own ports */
} TokenKind;

/* Notes the caller among the holders, and adds both tokens to `description`. */
int tokens_issue(const Caller *caller, Sandbox *sandbox, json_t *description, Error *err);

/* Whether the request has a true one in that token's own header. */
bool token_find(const HttpHead *request, const Sandbox *sandbox, TokenKind kind, PortToken *ret);
void tokens_remove(HttpHead *request, const Sandbox *sandbox);

/* A signed URL names no sandbox, so each is tried, or with `only` just that one. Returns a reference. */
int token_find_signer(const Request *request, const Sandbox *only, Sandbox **sandbox, PortToken *ret,
                      Error *err);
