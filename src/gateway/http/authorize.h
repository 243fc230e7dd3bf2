/* Applies the policy to one request. */
#pragma once

#include "gateway/http/exchange.h"

/* Normalizes the request, reads as much of its body as the rules need (the refs of a push, or a method
 * override), applies the policy, and waits for approval if a rule asks for that. Yields. */
int exchange_authorize(Exchange *exchange, Error *err);

/* Fails if a request that was authorized earlier would not be under the current policy. */
int exchange_recheck_policy(Exchange *exchange, Error *err);
