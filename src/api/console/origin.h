/* Where a browser finds the console, and whether a request comes from there. */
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

/* Whether its Host is an address or localhost, which no stranger's DNS can point here. */
bool host_is_address_or_localhost(const HttpHead *request);
