/* How a browser stands in for whoever asked for the console.
 *
 * A link is traded, once, for a session. The page keeps that and sends it as a bearer token. It is no cookie,
 * since a browser would send a cookie by itself, and to every port of the host. A WebSocket cannot carry the
 * header, so the session buys a ticket for each, which goes in the query and works once.
 *
 * Each pass is good at one origin, for a few routes. Only its hash is kept, and only in memory. */
#pragma once

#include "api/caller.h"
#include "api/console/origin.h"

typedef enum {
    PASS_LINK,
    PASS_SESSION,
    PASS_TICKET,
} PassKind;

/* What a request has shown. */
typedef struct {
    char session[16]; /* the same in a link, its session and that one's tickets; empty if there is no pass */
    Origin origin;
} Visit;

typedef struct Pass Pass;

/* Zero is a valid initial state. */
typedef struct {
    LIST_HEAD(, Pass) list;
} Passes;

/* Gives {"token", "expires"}. */
int pass_issue(Passes *passes, PassKind kind, const Caller *caller, const Visit *visit, json_t **ret,
               Error *err);

bool pass_is_shown(const HttpHead *request);

/* Spends a link or a ticket. `route` is the pattern that the request has matched. */
int pass_check(Passes *passes, const HttpHead *request, const char *route, Caller *caller, Visit *visit,
               Error *err);

/* Whether any is for the request's Host. */
bool passes_expect(const Passes *passes, const HttpHead *request);

/* When the last of that kind expires, or 0. */
usec_t passes_last_until(const Passes *passes, PassKind kind);

bool passes_have_session(const Passes *passes, const char *session);
void passes_end_session(Passes *passes, const char *session);
void passes_end_key(Passes *passes, const char *key);
void passes_expire(Passes *passes, usec_t now);
