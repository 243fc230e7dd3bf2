/* Reads a gRPC stream message by message, and decompresses the messages that are compressed. Reading yields.
 */
#pragma once

#include "http/stream.h"

typedef struct {
    HttpSource source; /* must be first; no piece that it returns spans two messages */
    bool is_between;   /* the last piece ended a message */

    HttpSource *content;
    Str coding, input;
    Buf message; /* its prefix, and the rest too if it is compressed */
    Buf out;
    uint64_t left;
} GrpcMessages;

/* Borrows `head` and `content`. */
void grpc_messages_start(GrpcMessages *messages, const HttpHead *head, HttpSource *content);
void grpc_messages_free(GrpcMessages *messages);
