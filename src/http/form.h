/* Setting one field of a request's body: a form, a multipart form with no files, or a JSON object.
 *
 * The body and its type are written out afresh, so that no server can be led to read the value as a part of
 * another field. */
#pragma once

#include "http/head.h"

#define FORM_NAME_CHARACTERS "-_.:$[]" /* beside letters and digits */

/* Whether its head says that it is one of those. */
bool form_has_supported_type(const HttpHead *request);

/* Appends the new body to `out`, and makes the head describe it. False, with nothing changed, if the body is
 * malformed or lacks the field. In JSON, dots in `field` lead into nested objects. */
bool form_set(HttpHead *request, Str body, Str field, Str value, Buf *out);

/* Whether that would succeed. */
bool form_has(const HttpHead *request, Str body, Str field);
