/* Oversight: how a team learns what its sandboxes and its admins do.
 *
 *     feed.c            all the audit logs as one stream, which can be resumed
 *     admin_log.c       who changed what
 *     subscriptions.c   runs what follows the feed: each webhook, and the export to a collector
 *     webhooks.c        adding and removing them; webhook_delivery.c and webhook_message.c send them
 *     otlp.c            OpenTelemetry
 *     sso.c             signing in by OpenID Connect
 *
 * Nothing is copied into a queue. A subscription is a cursor into the feed, so a receiver that is down costs
 * neither space nor time, and misses nothing. */
#pragma once

#include "service/service.h"

/* `url` is where browsers reach the server, or NULL. */
void oversight_start(Service *service, const char *url);

/* Yields. */
void oversight_stop(Service *service);
