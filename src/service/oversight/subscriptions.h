/* Runs the subscriptions that are this server's. In a fleet, each is one replica's at a time. */
#pragma once

#include "service/service.h"

void subscriptions_start(Service *service);

/* Adds one that starts at the feed's end. Returns as backend_add_subscription(). Yields. */
int subscriptions_add(Service *service, const char *tenant, const char *name, json_t *settings, unsigned most,
                      Error *err);
int subscriptions_remove(Service *service, const char *tenant, const char *name, Error *err);
