/* Gathers what is needed to put secrets into a request: current values from the vault, and the body for a
 * login or a signature. A request whose secrets cannot be had is not sent. */
#pragma once

#include "gateway/http/exchange.h"

/* Fills in `*ret` and the exchange's `jar_request`. Yields, and both are valid only until the caller next
 * yields. */
int exchange_prepare_credentials(Exchange *exchange, Injection *ret, Error *err);

/* Fails if a secret, login or profile that the request was sent with has expired or been withdrawn. */
int exchange_recheck_credentials(const Exchange *exchange, Error *err);
