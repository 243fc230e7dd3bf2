#include "service/oversight/webhooks.h"

#include "base/alloc.h"
#include "http/url.h"
#include "service/oversight/admin_log.h"
#include "service/oversight/subscriptions.h"
#include "service/oversight/webhook_delivery.h"
#include "service/oversight/webhook_message.h"

enum {
    MAX_WEBHOOKS = 20, /* of a tenant */
    MAX_NAME = 63,
};

static json_t *describe(const json_t *row) {
    const json_t *settings = json_object_get(row, "settings"), *lane;
    const char *delivered = "", *error = "", *name;
    uint64_t dropped = 0;
    json_object_foreach(json_object_get(row, "progress"), name, lane) {
        if (strcmp(json_text(lane, "delivered"), delivered) > 0)
            delivered = json_text(lane, "delivered");
        error = *error ? error : json_text(lane, "error");
        dropped += json_u64(lane, "dropped");
    }
    return json_pack("{ss, ss, sO, ss, ss, ss?, ss?, sI}", "name", json_text(row, "name"), "url",
                     json_text(settings, "shown_url"), "events", json_object_get(settings, "events"),
                     "format", json_text(settings, "format"), "created", json_text(settings, "created"),
                     "delivered", *delivered ? delivered : NULL, "error", *error ? error : NULL, "dropped",
                     (json_int_t)dropped);
}

static json_t *list_events(WebhookEvents events) {
    json_t *names = json_array();
    for (size_t bit = 0; bit < COUNT(webhook_event_names); bit++)
        if (events & 1U << bit)
            json_array_append_new(names, json_string(webhook_event_names[bit]));
    return names;
}

/* Only a URL's origin is ever shown, since its path or its query may be a credential. */
static int make_settings(const char *url, const char *format, const json_t *list, json_t **ret, Error *err) {
    WebhookEvents events = EVENT_APPROVAL | EVENT_REFUSAL | EVENT_LIFECYCLE | EVENT_ADMIN;
    WebUrl parsed;
    TRY(web_url_check(url, err));
    TRY(list ? webhook_events_parse(list, &events, err) : 0);
    bool is_tls = TRY(url_parse_web(str_from(url), &parsed, err));
    format = format ?: streq(parsed.host.name, "hooks.slack.com") ? "slack" : "json";
    if (!streq(format, "json") && !streq(format, "slack"))
        return fail(err, -EINVAL, "there is no format \"%.50s\"; give json or slack", format);
    *ret = json_pack("{so, ss, ss, so}", "events", list_events(events), "format", format, "created",
                     timestamp_now().text, "shown_url",
                     json_sprintf("%s://%.*s/%s", is_tls ? "https" : "http", (int)parsed.authority.len,
                                  parsed.authority.ptr, parsed.rest.len > 1 ? "…" : ""));
    return 0;
}

static int record_act(const Caller *caller, const char *action, const char *name, const json_t *settings,
                      Error *err) {
    return admin_log_record(caller, action,
                            json_pack("{ss, sO*, sO*}", "webhook", name, "url",
                                      json_object_get(settings, "shown_url"), "events",
                                      json_object_get(settings, "events")),
                            err);
}

int service_add_webhook(const Caller *caller, json_t *request, json_t **description, Error *err) {
    const char *name, *url, *format = NULL;
    json_t *events = NULL;
    json_auto_t *settings = NULL;
    _webhook_ Webhook webhook = {};
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(json_extract(request, err, "{ss, ss, s?s, s?o !}", "name", &name, "url", &url, "format", &format,
                     "events", &events));
    if (!str_is_word(str_from(name), "-_.") || !is_alnum(*name) || strlen(name) > MAX_NAME)
        return fail(err, -EINVAL, "\"%.100s\" cannot name a webhook; use up to %d letters, digits and -_.",
                    name, MAX_NAME);
    TRY(make_settings(url, format, events, &settings, err));
    TRY(webhook_store_url(caller->tenant, settings, url, err));
    TRY(webhook_open(caller->tenant, settings, &webhook, err));
    if (!TRY(subscriptions_add(caller->service, caller->tenant, name, settings, MAX_WEBHOOKS, err)))
        return fail(err, -EEXIST, "the tenant has a webhook \"%s\" already, or %d webhooks; remove one first",
                    name, MAX_WEBHOOKS);
    TRY(record_act(caller, "webhook.add", name, settings, err));

    _buf_ Buf secret = {};
    json_auto_t *row = json_pack("{ss, sO}", "name", name, "settings", settings);
    buf_append(&secret, STR("whsec_"));
    base64_encode(&secret, buf_str(&webhook.secret));
    *description = describe(row);
    return json_object_set_new(*description, "secret", json_string(buf_cstr(&secret)));
}

int service_list_webhooks(const Caller *caller, json_t **descriptions, Error *err) {
    json_auto_t *rows = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(backend_list_subscriptions(caller->service, caller->tenant, &rows, err));
    *descriptions = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(*descriptions, describe(json_array_get(rows, i)));
    return 0;
}

static int find_settings(const Caller *caller, const char *name, json_t **ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(backend_list_subscriptions(caller->service, caller->tenant, &rows, err));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (streq(json_text(json_array_get(rows, i), "name"), name)) {
            *ret = json_incref(json_object_get(json_array_get(rows, i), "settings"));
            return 0;
        }
    }
    return fail(err, -ENOENT, "the tenant %s has no webhook \"%.100s\"; `airlock webhook ls` lists them",
                caller->tenant, name);
}

int service_remove_webhook(const Caller *caller, const char *name, Error *err) {
    json_auto_t *settings = NULL;
    TRY(find_settings(caller, name, &settings, err));
    return TRY(subscriptions_remove(caller->service, caller->tenant, name, err))
               ? record_act(caller, "webhook.remove", name, settings, err)
               : 0;
}

int service_test_webhook(const Caller *caller, const char *name, Error *err) {
    json_auto_t *settings = NULL;
    _webhook_ Webhook webhook = {};
    _web_client_ WebClient client = WEB_CLIENT(caller->service, false);
    _web_response_ WebResponse response = {};
    TRY(find_settings(caller, name, &settings, err));
    TRY(webhook_open(caller->tenant, settings, &webhook, err));

    json_auto_t *record = json_pack("{ss, ss, ss, ss, ss, ss}", "time", timestamp_now().text, "kind", "admin",
                                    "action", "webhook.test", "by", caller_name(caller), "webhook", name,
                                    "tenant", caller->tenant),
                *message = webhook_message(record, NULL);
    _free_ char *id = xasprintf("msg_%s", random_hex(16).text);
    int r = webhook_send(&webhook, &client, id, message, &response, err);
    return r < 0 ? fail_context(err, r, "the webhook %s has failed", name) : 0;
}
