/* Reading a request for a guest's port: which port it is for, and which tokens it brings. There is no I/O
 * here, and the service checks the tokens. */
#pragma once

#include "base/strv.h"
#include "http/head.h"

#define PORT_TOKEN_NAME "airlock_token" /* in a link's query, and as a cookie */
#define PORT_TOKEN_FIELD "Airlock-Token"

/* From a Host of the form PORT-ID.DOMAIN. */
bool port_parse_host(const HttpHead *request, uint16_t *port, Str *id);

/* Adds the tokens in the header and in cookies. Cookies count only if the port's own pages sent the request.
 */
void port_tokens_in_head(const HttpHead *request, Strv *tokens);

/* Appends the value of a Cookie header with all the cookies except the token's. */
void port_guest_cookies(const HttpHead *request, Buf *cookies);
