/* How a browser stands in for whoever asked for the console.
 *
 * A link is traded, once, for a session. The page keeps that and sends it as a bearer token. It is no cookie,
 * since a browser would send a cookie by itself, and to every port of the host. A WebSocket cannot carry the
 * header, so the session buys a ticket for each, which goes in the query and works once.
 *
 * Each pass is good at one origin, for a few routes. Only its hash is kept, and only in memory. */
#pragma once

#include "api/console/origin.h"
#include "service/caller.h"

typedef enum {
    CONSOLE_LINK,
    CONSOLE_SESSION,
    CONSOLE_TICKET,
} ConsoleTokenKind;

/* What a request has shown. */
typedef struct {
    char session[16]; /* the same in a link, its session and that one's tickets; empty if there is no pass */
    Origin origin;
} ConsoleSession;

typedef struct ConsoleToken ConsoleToken;

/* Zero is a valid initial state. */
typedef struct {
    LIST_HEAD(, ConsoleToken) list;
} ConsoleTokens;

/* Gives {"token", "expires"}. */
int console_token_issue(ConsoleTokens *passes, ConsoleTokenKind kind, const Caller *caller,
                        const ConsoleSession *visit, json_t **ret, Error *err);

bool console_token_is_present(const HttpHead *request);

/* Spends a link or a ticket. `route` is the pattern that the request has matched. */
int console_token_check(ConsoleTokens *passes, const HttpHead *request, const char *route, Caller *caller,
                        ConsoleSession *visit, Error *err);

/* Whether any is for the request's Host. */
bool console_tokens_have_host(const ConsoleTokens *passes, const HttpHead *request);

/* When the last of that kind expires, or 0. */
usec_t console_tokens_last_expiry(const ConsoleTokens *passes, ConsoleTokenKind kind);

bool console_tokens_have_session(const ConsoleTokens *passes, const char *session);
void console_tokens_end_session(ConsoleTokens *passes, const char *session);
void console_tokens_end_key(ConsoleTokens *passes, const char *key);
void console_tokens_expire(ConsoleTokens *passes, usec_t now);
