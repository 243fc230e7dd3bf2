/* Answers a node that calls back with a ticket; see node_call.h. */
#pragma once

#include "protocol/peer.h"

/* The handler of a FleetNode's connection. */
int callbacks_answer(void *node, const char *name, PeerMessage *request, PeerMessage *reply, Error *err);
