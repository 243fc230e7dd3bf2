/* What a webhook says of a record of the feed, and how that is signed. Nothing here does I/O. */
#pragma once

#include "base/json.h"

typedef enum {
    EVENT_APPROVAL = 1 << 0,
    EVENT_REFUSAL = 1 << 1,
    EVENT_LIFECYCLE = 1 << 2,
    EVENT_ADMIN = 1 << 3,
} WebhookEvents;

/* In the order of those bits. */
extern const char *const webhook_event_names[4];

/* From a list of names. */
int webhook_events_parse(const json_t *list, WebhookEvents *ret, Error *err);

/* 0 if no webhook is told of it. */
WebhookEvents webhook_event_of(const json_t *record);

/* {"type", "timestamp", "data"}, as Standard Webhooks recommends. `console_url` may be NULL. */
json_t *webhook_message(json_t *record, const char *console_url);

/* The same for a person to read, as the body for Slack's incoming webhooks. */
json_t *webhook_message_for_slack(const json_t *message);

/* Appends the value of the header webhook-signature. */
void webhook_sign(Buf *out, Str key, const char *id, const char *timestamp, Str body);
