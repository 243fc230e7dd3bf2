#include "http/grpc.h"

#include "http/content_coding.h"

enum {
    PREFIX_SIZE = 5, /* whether it is compressed, and its length */
    MAX_COMPRESSED = 16 * MIB,
};

typedef struct {
    HttpSource source;
    Str rest;
} Whole;

static int read_whole(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    *ret = ((Whole *)source)->rest;
    ((Whole *)source)->rest = STR("");
    return ret->len > 0;
}

static int decompress(GrpcMessages *messages, Error *err) {
    _buf_ Buf plain = {};
    Whole whole = {{read_whole}, str_skip(buf_str(&messages->message), PREFIX_SIZE)};
    HttpSource *decoder = decoder_new(messages->coding, &whole.source);
    int r = http_source_read_all(decoder, &plain, MAX_COMPRESSED, NEVER, err);
    decoder_free(decoder);
    if (TRY(r) == 0)
        return fail(err, -EBADMSG, "a compressed gRPC message expands beyond 16 MiB");
    buf_put_uint(&messages->out, 0, 1);
    buf_put_blob(&messages->out, buf_str(&plain));
    return 0;
}

static size_t take(GrpcMessages *messages, uint64_t wanted, Buf *into) {
    Str part = str_head(messages->input, wanted);
    messages->input = str_skip(messages->input, part.len);
    buf_append(into, part);
    return part.len;
}

static int step(GrpcMessages *messages, Error *err) {
    Buf *message = &messages->message;
    bool is_new = buf_len(message) < PREFIX_SIZE;
    if (is_new)
        take(messages, PREFIX_SIZE - buf_len(message), message);
    if (buf_len(message) < PREFIX_SIZE)
        return 0;

    Reader prefix = {.rest = buf_str(message)};
    bool is_compressed = read_u8(&prefix) & 1;
    if (is_new)
        messages->left = read_u32(&prefix);
    if (is_compressed && (!coding_is_known(messages->coding) || messages->left > MAX_COMPRESSED))
        return fail(err, -EBADMSG, "a gRPC message is compressed in an unknown way, or exceeds 16 MiB");
    if (is_new && !is_compressed)
        buf_append(&messages->out, buf_str(message));

    messages->left -= take(messages, messages->left, is_compressed ? message : &messages->out);
    messages->is_between = messages->left == 0;
    if (messages->is_between && is_compressed)
        TRY(decompress(messages, err));
    if (messages->is_between)
        buf_clear(message);
    return 0;
}

static int read_messages(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    GrpcMessages *messages = (GrpcMessages *)source;
    for (buf_clear(&messages->out); buf_len(&messages->out) == 0; TRY(step(messages, err))) {
        Str input = messages->input;
        if (input.len == 0 && TRY(messages->content->read(messages->content, &input, deadline, err)) == 0)
            return buf_len(&messages->message) ? fail(err, -EBADMSG, "a gRPC message ends early") : 0;
        messages->input = input;
    }
    *ret = buf_str(&messages->out);
    return 1;
}

void grpc_messages_start(GrpcMessages *messages, const HttpHead *head, HttpSource *content) {
    *messages = (GrpcMessages){
        .source = {read_messages}, .content = content, .coding = http_field(head, STR("grpc-encoding"))};
}

void grpc_messages_free(GrpcMessages *messages) {
    buf_free(&messages->message);
    buf_free(&messages->out);
}
