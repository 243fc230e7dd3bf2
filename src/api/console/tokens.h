/* Signing in to the console: the tokens by which a browser acts for whoever ran `airlock console`.
 *
 * That command gets a link, whose token is traded, once, for a session's. The page keeps that one and sends
 * it as a bearer token. It is not a cookie, since a browser would send a cookie unasked, and to every port of
 * the host. A WebSocket cannot carry the header, so the session gets a ticket for each, which goes in the
 * query and works once.
 *
 * A token works at one origin, and for a few routes. It is random and not signed, so that it can be spent or
 * revoked. Only its hash is kept, and only in memory. Nothing here yields. */
#pragma once

#include "api/console/origin.h"
#include "service/caller.h"

#define CONSOLE_SESSION_LIFE (12 * HOUR)

typedef enum {
    CONSOLE_LINK,
    CONSOLE_SESSION,
    CONSOLE_TICKET,
} ConsoleTokenKind;

/* The same for a link, the session that it is traded for, and that session's tickets. */
typedef struct {
    char id[16]; /* empty for a request that did not come from the console */
    Origin origin;
} ConsoleSession;

typedef struct ConsoleToken ConsoleToken;

/* Zero is a valid initial state. To free it, expire it at NEVER. */
typedef struct {
    LIST_HEAD(, ConsoleToken) list;
} ConsoleTokens;

/* Gives {"token", "expires"}. */
int console_token_issue(ConsoleTokens *tokens, ConsoleTokenKind kind, const Caller *caller,
                        const ConsoleSession *session, json_t **ret, Error *err);

bool console_token_is_present(const HttpHead *request);
bool console_token_is_known(const ConsoleTokens *tokens, const HttpHead *request);

/* The keys for api/forward.h: of a token, of the one in a request, and of a Host that a link was made for.
 * The caller frees them. */
char *console_token_pin(Str token);
char *console_request_pin(const HttpHead *request);
char *console_host_pin(Str host);

/* Gives the caller that the request's token stands for, and spends it if it is a link or a ticket. `route` is
 * the pattern that the request has matched. */
int console_token_check(ConsoleTokens *tokens, const HttpHead *request, const char *route, Caller *caller,
                        ConsoleSession *session, Error *err);

/* Whether any token was issued for the request's Host. */
bool console_tokens_have_host(const ConsoleTokens *tokens, const HttpHead *request);

/* When the last token of that kind expires, or 0. */
usec_t console_tokens_last_expiry(const ConsoleTokens *tokens, ConsoleTokenKind kind);

bool console_tokens_have_session(const ConsoleTokens *tokens, const char *session);
void console_tokens_end_session(ConsoleTokens *tokens, const char *session);
void console_tokens_end_key(ConsoleTokens *tokens, const char *key);
void console_tokens_expire(ConsoleTokens *tokens, usec_t now);
