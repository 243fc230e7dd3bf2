/* Which port a request is for, and whether it may go there.
 *
 * A token is KEY.DIGEST. It opens one port of one sandbox, for as long as the API key that asked for it
 * is valid. KEY is that key's id, and is empty for callers on the socket. */
#pragma once

#include "http/head.h"

#define PORT_TOKEN_NAME "airlock_token" /* in a link's query, and as a cookie */
#define PORT_TOKEN_FIELD "Airlock-Token"

/* From a Host of the form PORT-ID.DOMAIN. */
bool port_parse_host(const HttpHead *request, uint16_t *port, Str *id);

typedef struct {
    char key[16], text[96];
} PortToken;

PortToken port_token(const char *port_secret, uint16_t port, Str key);
bool port_token_check(Str given, const char *port_secret, uint16_t port, PortToken *ret);

typedef enum {
    TOKEN_ABSENT,
    TOKEN_IN_LINK,
    TOKEN_IN_HEAD,
} TokenPlace;

/* Looks for a true token, and gathers the guest's own cookies. */
TokenPlace port_find_token(const HttpHead *request, const char *port_secret, uint16_t port, PortToken *ret,
                           Buf *cookies);
