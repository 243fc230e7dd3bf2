#include "service/oversight/webhook_message.h"

#include <inttypes.h>

#include "crypto/primitives.h"

enum {
    MAX_SHOWN = 300 /* bytes of one value */
};

const char *const webhook_event_names[] = {"approval", "refusal", "lifecycle", "admin"};

static WebhookEvents event_named(Str name) {
    for (size_t bit = 0; bit < COUNT(webhook_event_names); bit++)
        if (str_equal(name, str_from(webhook_event_names[bit])))
            return 1U << bit;
    return 0;
}

int webhook_events_parse(const json_t *list, WebhookEvents *ret, Error *err) {
    WebhookEvents events = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        Str name = json_str(json_array_get(list, i));
        if (!event_named(name))
            return fail(err, -EINVAL,
                        "there is no event \"%.*s\"; give approval, refusal, lifecycle or admin",
                        STR_ARG(name));
        events |= event_named(name);
    }
    *ret = events;
    return events ? 0 : fail(err, -EINVAL, "\"events\" is not a list of names; leave it out for all four");
}

/* A sandbox's log cannot pass for the admin log, whatever its records say. */
WebhookEvents webhook_event_of(const json_t *record) {
    const char *kind = json_text(record, "kind");
    if (!json_object_get(record, "sandbox"))
        return EVENT_ADMIN;
    return streq(kind, "approval")                       ? EVENT_APPROVAL
           : streq(kind, "lifecycle")                    ? EVENT_LIFECYCLE
           : streq(json_text(record, "verdict"), "deny") ? EVENT_REFUSAL
                                                         : 0;
}

static json_t *type_of(const json_t *record) {
    switch (webhook_event_of(record)) {
    case EVENT_ADMIN:
        return json_sprintf("admin.%s", json_text(record, "action"));
    case EVENT_REFUSAL:
        return json_sprintf("refusal.%s", json_text(record, "kind"));
    default:
        return json_sprintf("%s.%s", json_text(record, "kind"), json_text(record, "state"));
    }
}

json_t *webhook_message(json_t *record, const char *console_url) {
    const char *approval = json_text(record, "approval");
    json_object_del(record, "link");
    if (console_url && webhook_event_of(record) == EVENT_APPROVAL && str_is_word(str_from(approval), ""))
        json_object_set_new(record, "link", json_sprintf("%s#approvals/%s", console_url, approval));
    return json_pack("{so, sO?, sO}", "type", type_of(record), "timestamp", json_object_get(record, "time"),
                     "data", record);
}

/* Chat programs find links even inside code, and each in its own way. So what could be part of an address is
 * bracketed, as security teams write one, and all that could be markup or a look-alike is percent-encoded. */
static void put_inert(Buf *out, Str text) {
    for (size_t i = 0; i < MIN(text.len, MAX_SHOWN); i++) {
        const Str one = {&text.ptr[i], 1};
        if (str_is_word(one, " -_/=,;+%()\""))
            buf_append(out, one);
        else if (str_is_word(one, ".:@"))
            buf_printf(out, "[%c]", text.ptr[i]);
        else
            buf_printf(out, "%%%02X", (uint8_t)text.ptr[i]);
    }
    buf_append(out, text.len > MAX_SHOWN ? STR("…") : STR(""));
}

static void put_code(Buf *out, const char *before, const char *text) {
    if (!*text)
        return;
    buf_printf(out, "%s`", before);
    put_inert(out, str_from(text));
    buf_append(out, STR("`"));
}

static void put_request(Buf *out, const json_t *record) {
    _buf_ Buf text = {};
    const char *method = json_text(record, "method");
    uint64_t port = json_u64(record, "port");
    buf_printf(&text, "%s%s%s", method, *method ? " " : "", json_text(record, "host"));
    if (port && port != 443)
        buf_printf(&text, ":%" PRIu64, port);
    buf_append(&text, str_from(json_text(record, "path")));
    put_code(out, "", buf_cstr(&text));
}

static void put_sandbox(Buf *out, const char *before, const json_t *record) {
    put_code(out, before,
             *json_text(record, "name") ? json_text(record, "name") : json_text(record, "sandbox"));
}

static void put_approval(Buf *out, const json_t *record) {
    bool is_waiting = streq(json_text(record, "state"), "waiting");
    buf_append(out, is_waiting ? STR("*Approval needed* for ") : STR("The request "));
    put_request(out, record);
    put_sandbox(out, " from the sandbox ", record);
    if (!is_waiting) {
        put_code(out, " is ", json_text(record, "state"));
        put_code(out, " by ", json_text(record, "by"));
    } else if (*json_text(record, "link")) {
        buf_printf(out, ". <%s|Review it>", json_text(record, "link"));
    } else {
        put_code(out, ". Run `airlock approvals`, and answer ", json_text(record, "approval"));
    }
}

static void put_act(Buf *out, const json_t *record) {
    static const char *const subjects[] = {"key",    "role",    "secret",   "template",
                                           "volume", "webhook", "policy_of"};
    put_code(out, "", json_text(record, "by"));
    put_code(out, " did ", json_text(record, "action"));
    FOR_EACH(subject, subjects)
        put_code(out, " ", json_text(record, *subject));
}

json_t *webhook_message_for_slack(const json_t *message) {
    const json_t *record = json_object_get(message, "data");
    WebhookEvents event = webhook_event_of(record);
    _buf_ Buf text = {};
    if (event == EVENT_APPROVAL) {
        put_approval(&text, record);
    } else if (event == EVENT_ADMIN) {
        put_act(&text, record);
    } else if (event == EVENT_REFUSAL) {
        buf_append(&text, STR("Refused "));
        put_request(&text, record);
        put_sandbox(&text, " from the sandbox ", record);
    } else {
        put_sandbox(&text, "The sandbox ", record);
        put_code(&text, " is ", json_text(record, "state"));
    }
    put_code(&text, ": ", json_text(record, "reason"));
    if (json_u64(record, "suppressed") > 0)
        buf_printf(&text, " (and %" PRIu64 " earlier ones that were not sent)",
                   json_u64(record, "suppressed"));
    return json_pack("{ss, sb, sb}", "text", buf_cstr(&text), "unfurl_links", false, "unfurl_media", false);
}

void webhook_sign(Buf *out, Str key, const char *id, const char *timestamp, Str body) {
    _buf_ Buf content = {};
    uint8_t mac[SHA256_SIZE];
    buf_printf(&content, "%s.%s.", id, timestamp);
    buf_append(&content, body);
    hmac_sha256(key, buf_str(&content), mac);
    buf_append(out, STR("v1,"));
    base64_encode(out, (Str){(const char *)mac, sizeof(mac)});
}
