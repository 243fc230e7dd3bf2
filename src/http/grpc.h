/* The messages of a gRPC stream, with their own compression undone. */
#pragma once

#include "http/stream.h"

typedef struct {
    HttpSource source; /* first; no piece of it spans two messages */
    bool is_between;   /* the last piece ended one */

    HttpSource *content;
    Str coding, input;
    Buf message; /* its prefix, and the rest too if it is compressed */
    Buf out;
    uint64_t left;
} GrpcMessages;

/* Borrows both. */
void grpc_messages_start(GrpcMessages *messages, const HttpHead *head, HttpSource *content);
void grpc_messages_free(GrpcMessages *messages);
