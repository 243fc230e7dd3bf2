/* Telling by its name whether a header or a query parameter carries a credential. Services name their own, so
 * no list could be whole, but nearly all follow the same few patterns. */
#pragma once

#include "base/str.h"

/* False for Cookie, which is judged pair by pair. */
bool header_is_credential(Str name);

/* False for "key" and "token", which more often name an object or a page. */
bool parameter_is_credential(Str name);
