/* The way of each request into the server. One port serves /v1, E2B, the console and guests' ports, so this
 * decides which of them a request is for, authenticates it, runs it, and logs it. */
#pragma once

#include "api/server.h"

/* Answers the client's requests, one after another, until the connection ends. Yields. */
void dispatch_requests(Client *client);
