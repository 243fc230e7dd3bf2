/* Following a stream of length-prefixed messages, to tell when it stands between two of them. */
#pragma once

#include "base/buf.h"

typedef struct {
    const struct MessageFormat *format; /* NULL for any other content */
    size_t seen;                        /* of this message's prefix */
    uint64_t left;                      /* of its body, once the prefix is whole */
    char group[4];                      /* of base64, so far */
    size_t group_length;
} EchoMessages;

EchoMessages echo_messages_for(Str content_type);
void echo_messages_follow(EchoMessages *messages, Str piece);

static inline bool echo_messages_are_whole(const EchoMessages *messages) {
    return messages->format && messages->seen == 0 && messages->group_length == 0;
}
