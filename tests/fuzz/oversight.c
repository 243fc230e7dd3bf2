/* An ID token, a traceparent, a cursor, and a record that is to become a webhook's message. */
#include "fuzz.h"

#include "service/oversight/id_token.h"
#include "service/oversight/otlp.h"
#include "service/oversight/webhook_message.h"

static void fuzz(Str input) {
    json_auto_t *claims = NULL, *record = NULL;
    if (id_token_read(input, "i", "c", "n", 0, &claims, NULL) == 0)
        assert(*claims_person(claims));
    assert(strlen(trace_context_parse(input).trace) == 32);
    feed_cursor_parse(input, &(FeedCursor){}, NULL);
    if (json_parse_object(input, &record, NULL) < 0)
        return;
    timestamp_parse(json_text(record, "time"));
    json_auto_t *message = webhook_message(record, NULL), *readable = webhook_message_for_slack(message);
    assert(!strpbrk(json_text(readable, "text"), "<>"));
}
