/* Parses Set-Cookie as a browser does (RFC 6265 §5.2). */
#pragma once

#include "base/clock.h"
#include "base/str.h"

typedef enum {
    SAME_SITE_LAX,
    SAME_SITE_STRICT,
    SAME_SITE_NONE,
} SameSite;

/* Its strings point into the field. */
typedef struct {
    Str name, value;
    Str attributes;   /* as they came, from the first ";" */
    Str domain, path; /* empty unless given */
    usec_t expires;   /* on the wall clock; NEVER if it lasts for the session */
    SameSite same_site;
    bool is_http_only;
} SetCookie;

SetCookie set_cookie_parse(Str field, usec_t now);
