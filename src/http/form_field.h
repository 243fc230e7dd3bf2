/* Sets one field in a request's body, which is how the gateway puts a password into a login request. The body
 * may be URL-encoded, multipart with no files, or a JSON object.
 *
 * The body and its Content-Type are re-serialised, so that the guest cannot craft a request in which a server
 * reads the value as part of another field. Nothing here yields. */
#pragma once

#include "http/head.h"

#define FORM_NAME_CHARACTERS "-_.:$[]" /* besides letters and digits */

/* Whether Content-Type names one of those formats, and the body is not compressed. */
bool form_has_supported_type(const HttpHead *request);

/* Appends the new body to `out`, and makes the head describe it. False, with nothing changed, if the body is
 * malformed or lacks the field. In JSON, dots in `field` lead into nested objects. */
bool form_set(HttpHead *request, Str body, Str field, Str value, Buf *out);

/* Whether form_set() would succeed. */
bool form_has(const HttpHead *request, Str body, Str field);
