/* Tells the guest why it was refused, in a form that its client will display. */
#pragma once

#include "gateway/http/exchange.h"

/* Responds with plain text, a gRPC status or git's push report, to suit the request. Yields. */
void refusal_respond(Exchange *exchange, unsigned status, const Error *why);

/* For a client that does not speak HTTP: sends an SSH disconnect message or a line of text. Yields. */
void refusal_write_raw(Conn *guest, const Error *why);
