/* Telling the guest why, in a form that its client will show. */
#pragma once

#include "gateway/http/exchange.h"

/* As text, as a gRPC status, or as git's report on a push. */
void refusal_answer(Exchange *exchange, unsigned status, const Error *why);

/* For a client that does not speak HTTP. */
void refusal_say(Conn *guest, const Error *why);

/* Records the refusal of a connection that was to be relayed, and explains it. `approval` may be NULL. */
int refuse_connection(Flow *flow, json_t *approval, const Error *why);
