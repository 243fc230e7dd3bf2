/* The origin at which a browser finds the console, and whether a request comes from there. No I/O. */
#pragma once

#include "http/head.h"

/* As a browser writes it: in lower case, with no default port and no slash. */
typedef struct {
    char text[288];
} Origin;

/* From a URL with no path. A guest's port cannot be the console's origin. */
int origin_parse(Str url, Origin *ret, Error *err);

bool origin_is_addressed(const Origin *origin, const HttpHead *request);

/* Whether it is addressed to `origin`, and no browser says that another origin's page has sent it. */
bool origin_is_sender(const Origin *origin, const HttpHead *request);

/* Such a Host is safe from DNS rebinding: nobody else's DNS can point it at this server. */
bool host_is_address_or_localhost(const HttpHead *request);
