#include "gateway/redact/message_boundary.h"

#include "crypto/primitives.h"

/* Each prefix ends with a 32-bit length. */
typedef struct MessageFormat {
    Str type; /* the start of it */
    size_t prefix;
    bool counts_prefix, is_base64;
} MessageFormat;

EchoMessages echo_messages_for(Str content_type) {
    static const MessageFormat formats[] = {
        {STR("application/grpc-web-text"), 5, .is_base64 = true},
        {STR("application/grpc"), 5},
        {STR("application/connect+"), 5},
        {STR("application/vnd.amazon.eventstream"), 4, .counts_prefix = true},
        {STR("application/vnd.kubernetes.protobuf;stream=watch"), 4},
    };
    FOR_EACH(format, formats)
        if (str_equal_nocase(str_head(content_type, format->type.len), format->type))
            return (EchoMessages){format};
    return (EchoMessages){};
}

static void follow_bytes(EchoMessages *messages, Str bytes) {
    const MessageFormat *format = messages->format;
    while (bytes.len > 0) {
        size_t used = 1;
        if (messages->seen < format->prefix) {
            messages->left = (uint32_t)(messages->left << 8 | (uint8_t)bytes.ptr[0]);
            if (++messages->seen == format->prefix && format->counts_prefix)
                messages->left -= MIN(messages->left, format->prefix);
        } else {
            used = MIN(bytes.len, messages->left);
            messages->left -= used;
        }
        if (messages->seen == format->prefix && messages->left == 0)
            messages->seen = 0;
        bytes = str_skip(bytes, used);
    }
}

/* Padding may come after any group, so each is decoded alone. */
static void follow_base64(EchoMessages *messages, Str text) {
    _buf_ Buf bytes = {};
    FOR_EACH_OF(digit, text.ptr, text.len) {
        messages->group[messages->group_length++] = *digit;
        messages->group_length %= sizeof(messages->group);
        if (messages->group_length == 0 &&
            base64_decode(&bytes, (Str){messages->group, sizeof(messages->group)}) < 0) {
            messages->format = NULL;
            return;
        }
    }
    follow_bytes(messages, buf_str(&bytes));
}

void echo_messages_follow(EchoMessages *messages, Str piece) {
    if (messages->format)
        (messages->format->is_base64 ? follow_base64 : follow_bytes)(messages, piece);
}
