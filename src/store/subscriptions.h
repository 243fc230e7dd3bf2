/* The rows of service/oversight/backend.h's subscriptions, on one machine. */
#pragma once

#include "store/database.h"

/* With no `tenant`, those of all. Yields. */
int store_list_subscriptions(sqlite3 *database, const char *tenant, json_t **rows, Error *err);
