/* The public suffix list: the domains under which anyone can get a name, such as co.uk and github.io.
 *
 * libpsl's own list is as old as the host's release, so `setup` keeps a newer one in the home. Parsing that
 * takes a megabyte, and most gateways never need it, so it is read at its first use. */
#pragma once

#include "base/buf.h"

/* Appends the list's text, or as much of it as there is. */
typedef void (*SuffixSource)(Buf *out);

/* Until this is called, and while `source` has no whole list, libpsl's own is used. If the list
 * `is_required`, it then counts as missing. */
void suffixes_use(SuffixSource source, bool is_required);

/* While it is, no new wildcard may open anything, and none may be sent a secret. */
bool suffixes_are_missing(void);

/* Whether `text` is such a list, to its last line. */
bool suffixes_are_complete(Str text);

bool domain_is_public_suffix(const char *domain);

/* As amazonaws.com has s3.amazonaws.com. */
bool domain_has_public_suffix_below(const char *domain);

/* These point into `name`. The second is `name` itself if that is a public suffix. */
const char *public_suffix_of(const char *name);
const char *registrable_domain_of(const char *name);
