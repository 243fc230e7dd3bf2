/* Fitting any image to the network that it finds itself in. */
#pragma once

#include "base/str.h"

/* Points it at the gateway for names, and adds the gateway's CA to the system's stores. With `search`, to
 * those of certifi, conda and Java too, wherever they are. Writes only what is missing. */
int trust_install(Str certificate, bool search);
