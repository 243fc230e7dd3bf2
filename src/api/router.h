#pragma once

#include "api/api.h"

/* Answers the client's requests, one after another, until the connection ends. */
void router_serve(Client *client, const Route *routes);
