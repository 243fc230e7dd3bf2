/* Sends an authorized request upstream, and passes the response to the guest. */
#pragma once

#include "gateway/http/exchange.h"

/* Adds the credentials, logs the request, sends it, and redacts the response. -EAGAIN and -ENODATA mean
 * that the upstream dropped the request, and that it could not be retried. Yields. */
int exchange_forward(Exchange *exchange, Error *err);
