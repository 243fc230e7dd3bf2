/* The public suffix list: the domains under which anyone can get a name, such as co.uk and github.io.
 *
 * libpsl's built-in list is as old as the host's distribution, so `setup` keeps a newer one in Airlock's
 * home. Parsing it takes a megabyte of memory, and most gateways never need it, so it is read on first
 * use. The list is global to the process. Nothing here yields. */
#pragma once

#include "base/buf.h"

/* Appends the list's text, or as much of it as there is. */
typedef void (*SuffixSource)(Buf *out);

/* Sets where the list comes from. Until then, or while `source` gives no complete list, libpsl's built-in
 * list is used. With `is_required`, the list then counts as missing. */
void suffixes_use(SuffixSource source, bool is_required);

/* While the list is missing, new wildcard rules are refused, and no secret is sent to a wildcard's hosts. */
bool suffixes_are_missing(void);

/* Whether `text` is a public suffix list that has not been truncated. */
bool suffixes_are_complete(Str text);

bool domain_is_public_suffix(const char *domain);

/* For example amazonaws.com, which has s3.amazonaws.com below it. */
bool domain_has_public_suffix_below(const char *domain);

/* These point into `name`. The second is `name` itself if that is a public suffix. */
const char *public_suffix_of(const char *name);
const char *registrable_domain_of(const char *name);
