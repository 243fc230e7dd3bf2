#include "service/oversight/webhook_delivery.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "crypto/aead.h"
#include "sandbox/host_calls.h"
#include "service/oversight/state.h"
#include "service/oversight/webhook_message.h"

#define GIVE_UP_AGE (3 * DAY)
#define SEND_RATE RATE_LIMIT(50, 200)
#define SLACK_SEND_RATE RATE_LIMIT(1, 5) /* as Slack asks */

/* A guest decides how many refusals and approvals there are, so only so many become messages. These limits go
 * by the records' own times, so a backlog does not count as a burst. */
#define REFUSALS_OF_SANDBOX ((RateLimit){10 * SEC, 10})
#define APPROVALS_OF_SANDBOX ((RateLimit){5 * SEC, 64})
#define EITHER_OF_TENANT ((RateLimit){2 * SEC, 100})

/* After this long without one, a sandbox's approval is sent whatever other guests have done. */
#define QUIET_TIME MINUTE

enum {
    MAX_SANDBOXES = 10000 /* that those limits remember */
};

void webhook_free(Webhook *webhook) {
    buf_free(&webhook->url);
    buf_free(&webhook->secret);
}

static int derive_key(const char *tenant, const json_t *settings, const char *purpose, bool is_new, Buf *out,
                      Error *err) {
    json_auto_t *reply = NULL;
    TRY(vault_ask("save.key", tenant, NULL,
                  json_pack("{ss+, sb}", "salt", json_text(settings, "salt"), purpose, "create", is_new),
                  &reply, err));
    return base64_decode(out, str_from(json_text(reply, "key"))) < 0 || buf_len(out) != AEAD_KEY_SIZE
               ? fail(err, -EIO, "the vault returned no key for the webhook; restart the server")
               : 0;
}

int webhook_store_url(const char *tenant, json_t *settings, const char *url, Error *err) {
    _buf_ Buf key = {}, encrypted = {}, text = {};
    json_object_set_new(settings, "salt", json_string(random_hex(16).text));
    TRY(derive_key(tenant, settings, "/webhook-url", true, &key, err));
    TRY(aead_encrypt((const uint8_t *)buf_str(&key).ptr, STR(""), str_from(url), &encrypted));
    base64_encode(&text, buf_str(&encrypted));
    return json_object_set_new(settings, "url", json_string(buf_cstr(&text)));
}

int webhook_open(const char *tenant, const json_t *settings, Webhook *ret, Error *err) {
    _webhook_ Webhook webhook = {.is_for_slack = streq(json_text(settings, "format"), "slack")};
    _buf_ Buf key = {}, encrypted = {};
    TRY(derive_key(tenant, settings, "/webhook-url", false, &key, err));
    TRY(derive_key(tenant, settings, "/webhook-secret", false, &webhook.secret, err));
    if (base64_decode(&encrypted, str_from(json_text(settings, "url"))) < 0 ||
        aead_decrypt((const uint8_t *)buf_str(&key).ptr, STR(""), buf_str(&encrypted), &webhook.url) < 0)
        return fail(err, ERR_DAMAGED,
                    "the webhook's URL cannot be decrypted; remove the webhook, and add it again");
    *ret = webhook;
    webhook = (Webhook){};
    return 0;
}

/* The receiver's answer is not shown, since an admin could otherwise read any server that is open to guests.
 */
int webhook_send(const Webhook *webhook, WebClient *client, const char *id, const json_t *message,
                 WebResponse *ret, Error *err) {
    json_auto_t *readable = webhook->is_for_slack ? webhook_message_for_slack(message) : NULL;
    _free_ char *timestamp = xasprintf("%" PRIu64, clock_wall() / SEC);
    _wiped_ char *url = str_dup(buf_str(&webhook->url));
    _buf_ Buf body = {}, signature = {};
    _head_ HttpHead request = {STR("POST")};
    json_append(&body, readable ?: message);
    webhook_sign(&signature, buf_str(&webhook->secret), id, timestamp, buf_str(&body));
    http_add_field(&request, STR("Content-Type"), STR("application/json"));
    http_add_field(&request, STR("webhook-id"), str_from(id));
    http_add_field(&request, STR("webhook-timestamp"), str_from(timestamp));
    http_add_field(&request, STR("webhook-signature"), buf_str(&signature));
    TRY(web_client_send(client, url, &request, buf_str(&body), ret, err));
    return ret->status / 100 == 2
               ? 0
               : fail(err, ERR_UNAVAILABLE, "the receiver answered %u; %s", ret->status,
                      ret->status / 100 == 3 ? "give the final URL, as redirects are not followed"
                                             : "check its log, and the URL");
}

typedef struct {
    Subscriber *subscriber;
    Webhook webhook;
    WebhookEvents events;
    RateLimit sends;
} Delivery;

typedef struct {
    Delivery *delivery;
    const char *name;
    WebhookEvents events;
    const char *const *keywords;
} LanePlan;

typedef struct {
    json_t *sandboxes; /* {"spent_until", "suppressed"} for each */
    RateLimit together;
} GuestLimits;

static void guest_limits_free(GuestLimits *limits) {
    json_decref(limits->sandboxes);
}

/* The next record of that sandbox that is sent says how many were not. */
static bool is_within_limits(GuestLimits *limits, WebhookEvents event, json_t *record, usec_t time) {
    if (event != EVENT_REFUSAL && event != EVENT_APPROVAL)
        return true;
    const char *id = json_text(record, "sandbox");
    const json_t *state = json_object_get(limits->sandboxes, id);
    RateLimit own = event == EVENT_REFUSAL ? REFUSALS_OF_SANDBOX : APPROVALS_OF_SANDBOX;
    own.spent_until = json_u64(state, "spent_until");
    json_int_t suppressed = (json_int_t)json_u64(state, "suppressed");
    bool is_first_approval = event == EVENT_APPROVAL && own.spent_until + QUIET_TIME <= time;
    bool is_sent =
        rate_limit_try_at(&own, time) && (is_first_approval || rate_limit_try_at(&limits->together, time));
    if (!state && json_object_size(limits->sandboxes) == MAX_SANDBOXES)
        json_object_clear(limits->sandboxes);
    json_object_set_new(limits->sandboxes, id,
                        json_pack("{sI, sI}", "spent_until", (json_int_t)own.spent_until, "suppressed",
                                  is_sent ? 0 : suppressed + 1));
    json_object_del(record, "suppressed");
    if (suppressed > 0)
        json_object_set_new(record, "suppressed", json_integer(suppressed));
    return is_sent;
}

/* These say that this one message will never be taken. 410 says so of all, and is treated as any other
 * failure, so that a receiver which comes back misses nothing. */
static bool is_final(unsigned status) {
    return status == 400 || status == 413 || status == 422;
}

static int deliver(Delivery *delivery, Lane *lane, WebClient *client, json_t *record) {
    const Sha256 digest = sha256_concat(str_from(json_text(delivery->subscriber->row, "id")),
                                        str_from(json_text(record, "hash")));
    _free_ char *id = xasprintf("msg_%.32s", digest.hex);
    json_auto_t *message = webhook_message(record, oversight_of(client->service)->console_url);
    for (unsigned attempts = 1;; attempts++) {
        _web_response_ WebResponse response = {};
        Error why = {};
        if (lane->failures > 0 && clock_wall() > feed_reader_time(&lane->feed) + GIVE_UP_AGE)
            return lane_note_done(
                lane, 1, "the receiver has taken nothing for three days, so messages are being dropped");
        TRY(rate_limit_wait(&delivery->sends));
        int r = webhook_send(&delivery->webhook, client, id, message, &response, &why);
        if (r == 0 || (is_final(response.status) && attempts >= 5))
            return lane_note_done(lane, r < 0, why.message);
        TRY(lane_note_failure(lane, error_message(r, &why), response.retry_after));
    }
}

static bool wants_entry(void *events, const json_t *entry) {
    return *(const WebhookEvents *)events & (json_object_get(entry, "record") ? EVENT_ADMIN : ~EVENT_ADMIN);
}

static int follow(const LanePlan *plan) {
    Delivery *delivery = plan->delivery;
    WebhookEvents events = plan->events & delivery->events;
    _lane_ Lane lane = lane_open(delivery->subscriber, plan->name);
    _web_client_ WebClient client = WEB_CLIENT(delivery->subscriber->service, false);
    _cleanup_(guest_limits_free) GuestLimits limits = {json_object(), EITHER_OF_TENANT};
    lane.feed.wants_entry = wants_entry;
    lane.feed.keywords = plan->keywords;
    lane.feed.context = &events;
    for (;;) {
        json_auto_t *record = NULL;
        if (!TRY(lane_next(&lane, &record))) {
            TRY(lane_wait(&lane));
            continue;
        }
        WebhookEvents event = webhook_event_of(record) & events;
        if (event && is_within_limits(&limits, event, record, feed_reader_time(&lane.feed)))
            TRY(deliver(delivery, &lane, &client, record));
    }
}

static void run_lane(void *plan) {
    follow(plan);
}

static int open_when_possible(Delivery *delivery) {
    const json_t *row = delivery->subscriber->row, *settings = json_object_get(row, "settings");
    _lane_ Lane lane = lane_open(delivery->subscriber, "urgent");
    webhook_events_parse(json_object_get(settings, "events"), &delivery->events, NULL);
    for (Error why = {}; webhook_open(json_text(row, "tenant"), settings, &delivery->webhook, &why) < 0;)
        TRY(lane_note_failure(&lane, why.message, 0));
    delivery->sends = delivery->webhook.is_for_slack ? SLACK_SEND_RATE : SEND_RATE;
    return 0;
}

/* An approval expires, so it must not wait behind the events that come in numbers. */
void webhook_deliver_all(Subscriber *subscriber) {
    Delivery delivery = {subscriber};
    LanePlan plans[] = {
        {&delivery, "urgent", EVENT_APPROVAL | EVENT_ADMIN, ARGV("\"kind\":\"approval\"")},
        {&delivery, "bulk", EVENT_REFUSAL | EVENT_LIFECYCLE,
         ARGV("\"verdict\":\"deny\"", "\"kind\":\"lifecycle\"")},
    };
    FiberGroup lanes = {};
    if (open_when_possible(&delivery) < 0)
        return;
    FOR_EACH(plan, plans)
        if (plan->events & delivery.events)
            fiber_spawn(&lanes, run_lane, plan);
    fiber_group_wait_below(&lanes, MAX(lanes.count, 1), NEVER);
    fiber_group_stop(&lanes);
    webhook_free(&delivery.webhook);
}
