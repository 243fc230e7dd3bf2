/* Reads what S3, STS and the endpoints that issue credentials answer. No I/O. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

/* Appends the text of the next element <NAME>, with its references decoded, and moves `*document` past it.
 * Returns false if there is none. These documents use no attributes or CDATA on the elements that matter. */
bool xml_next(Str *document, const char *name, Buf *out);

/* A word from a reply that is safe to print: empty unless it is short, and made of letters, digits and "-._".
 */
typedef struct {
    char text[64];
} ReplyWord;

ReplyWord reply_word(Str text);
ReplyWord xml_word(Str document, const char *name);

/* A page of ListObjectsV2. Adds the keys that start with `prefix`, without it. Appends to `next` the token of
 * the next page, if there is one. */
int listing_parse(Str document, Str prefix, Strv *names, Buf *next);

/* Both give {"id", "secret", "token", "expires"}, with the time in microseconds since 1970, or 0 for never.
 * The first reads the answer of STS, and the second that of a container's or an instance's endpoint. */
int keys_parse_xml(Str document, json_t **ret);
int keys_parse_json(Str document, json_t **ret);

/* Whether the keys in such an object can be put in a request's head. */
bool keys_are_usable(const json_t *keys);

/* The value of a Date header. */
int http_date_parse(Str text, usec_t *ret);
