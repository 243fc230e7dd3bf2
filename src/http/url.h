/* Request targets: path, query and percent-encoding (RFC 3986). Functions with a Buf append to it. */
#pragma once

#include "base/buf.h"

/* Without the query. */
Str url_path(Str target);
Str url_query(Str target);

/* Escapes all but unreserved characters. */
void url_encode(Buf *out, Str text);

/* Escapes only non-ASCII bytes. */
void url_escape_others(Buf *out, Str text);

/* Leaves a malformed escape as it is. */
void url_decode(Buf *out, Str text);

/* The same, and "+" is a space. */
void url_decode_form(Buf *out, Str text);

/* Appends the decoded value of the query parameter `name`, if there is one. */
bool url_query_get(Str target, Str name, Buf *out);

/* The same, and moves `*query` past it, for parameters that repeat. */
bool url_query_next(Str *query, Str name, Buf *out);
