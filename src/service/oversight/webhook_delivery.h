/* Sends a webhook its messages.
 *
 * A webhook's settings are {"events", "format", "created", "shown_url", "salt", "url"}. A URL is often a
 * credential, so it is stored encrypted. That key and the signing secret both come from the vault, by the
 * salt. */
#pragma once

#include "service/oversight/lane.h"
#include "service/oversight/web_client.h"

typedef struct {
    Buf url, secret;
    bool is_for_slack;
} Webhook;

void webhook_free(Webhook *webhook);
#define _webhook_ _cleanup_(webhook_free)

/* Adds "salt" and "url" to the settings of a new one. All of these yield. */
int webhook_store_url(const char *tenant, json_t *settings, const char *url, Error *err);
int webhook_open(const char *tenant, const json_t *settings, Webhook *ret, Error *err);

/* One attempt, which fails unless the status is 2xx. */
int webhook_send(const Webhook *webhook, WebClient *client, const char *id, const json_t *message,
                 WebResponse *ret, Error *err);

/* Returns once it is cancelled, or the subscription is no longer this server's. */
void webhook_deliver_all(Subscriber *subscriber);
