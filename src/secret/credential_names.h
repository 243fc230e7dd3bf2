/* Tells from its name whether a header or a query parameter carries a credential. Services choose their
 * own names, so no list could be complete, but nearly all follow a few patterns. */
#pragma once

#include "base/str.h"

/* False for Cookie, as each cookie is handled separately. */
bool header_is_credential(Str name);

/* False for "key" and "token", which more often name an object or a page. */
bool parameter_is_credential(Str name);
