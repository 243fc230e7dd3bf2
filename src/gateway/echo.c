#include "gateway/echo.h"

#include "http/coding.h"

enum {
    /* Downloads need their length more than they need a tidy placeholder. */
    MIN_KEPT_LENGTH = 1 * MIB,
};

void echo_prepare_request(HttpHead *request) {
    _buf_ Buf kept = {};
    bool changes = false;
    for (size_t i = 0; i < request->n_fields; i++) {
        if (!http_is_same_name(request->fields[i].name, STR("Accept-Encoding")))
            continue;
        for (Str list = request->fields[i].value, item, name, weight; str_next(&list, ',', &item);) {
            item = str_trim(item);
            str_cut(item, ';', &name, &weight);
            if (coding_is_known(str_trim(name)) || str_equal_nocase(str_trim(name), STR("identity")))
                buf_printf(&kept, "%s%.*s", buf_len(&kept) ? ", " : "", STR_ARG(item));
            else
                changes = true;
        }
    }
    if (changes)
        http_set_field(request, STR("Accept-Encoding"),
                       buf_len(&kept) ? http_keep(request, buf_str(&kept)) : STR("identity"));
    http_remove_field(request, STR("Sec-WebSocket-Extensions"));
    http_remove_field(request, STR("connect-accept-encoding"));
    http_remove_field(request, STR("grpc-accept-encoding"));
    if (http_is_grpc(request))
        http_set_field(request, STR("grpc-accept-encoding"), STR("identity,gzip,deflate"));
}

static void scrub_part(Echo *echo, HttpHead *head, Str *text) {
    if (!needles_may_be_in(echo->scrubber.needles, *text))
        return;
    _buf_ Buf clean = {};
    uint64_t before = echo->scrubber.replaced;
    scrub_whole(&echo->scrubber, *text, &clean);
    if (echo->scrubber.replaced != before)
        *text = http_keep(head, buf_str(&clean));
}

void echo_scrub_head(Echo *echo, HttpHead *response) {
    scrub_part(echo, response, &response->reason);
    FOR_EACH_OF(field, response->fields, response->n_fields) {
        scrub_part(echo, response, &field->name);
        scrub_part(echo, response, &field->value);
        if (!http_is_token(field->name))
            field->name = STR("Airlock-Scrubbed");
    }
}

static int deliver(Echo *echo, size_t count, Str *ret) {
    echo->delivered = count;
    *ret = str_head(buf_str(&echo->out), count);
    return count > 0;
}

/* If only what begins a secret were held back, the size of each piece would tell a guest whether text that it
 * had stored there begins one. So a tail of fixed length waits, until the content ends or a live stream
 * pauses. After a failure it is never released. */
static int read_scrubbed(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Echo *echo = (Echo *)source;
    buf_consume(&echo->out, echo->delivered);
    for (echo->delivered = 0; !echo->has_ended;) {
        size_t reach = echo->scrubber.needles->reach,
               tail = reach - MIN(reach, buf_len(&echo->scrubber.held));
        if (buf_len(&echo->out) > tail)
            return deliver(echo, buf_len(&echo->out) - tail, ret);

        Str piece;
        bool may_pause = echo->is_live && buf_len(&echo->out) > 0;
        int r = echo->plain->read(echo->plain, &piece, may_pause ? 0 : deadline, err);
        if (r == -ETIMEDOUT && may_pause)
            break;
        echo->has_ended = TRY(r) == 0;
        if (!echo->has_ended)
            scrub_piece(&echo->scrubber, piece, &echo->out);

        /* The next gRPC message may wait for an answer to this one. */
        if (echo->has_ended || echo->grpc.is_between)
            scrub_end(&echo->scrubber, &echo->out);
    }
    return deliver(echo, buf_len(&echo->out), ret);
}

/* Returns how many there are. The last to have been applied is the first to be undone. */
static int add_decoders(Echo *echo, const HttpHead *response, Error *err) {
    Str names[ECHO_MAX_CODINGS];
    int count = 0;
    for (size_t i = 0; i < response->n_fields; i++) {
        if (!http_is_same_name(response->fields[i].name, STR("Content-Encoding")))
            continue;
        for (Str list = response->fields[i].value, name; str_next(&list, ',', &name);) {
            name = str_trim(name);
            /* S3 hands back the label that an upload's framing had. */
            if (name.len == 0 || str_equal_nocase(name, STR("identity")) ||
                str_equal_nocase(name, STR("aws-chunked")))
                continue;
            if (!coding_is_known(name) || count == ECHO_MAX_CODINGS)
                return fail(err, -EBADMSG,
                            "the response is in the coding \"%.*s\", so it cannot be checked for secrets",
                            STR_ARG(response->fields[i].value));
            names[count++] = name;
        }
    }
    for (int i = count - 1; i >= 0; i--)
        echo->plain = echo->decoders[i] = decoder_new(names[i], echo->plain);
    return count;
}

/* gRPC-Web and Connect compress their messages too, which is undone only for gRPC itself. */
static int check_message_coding(const HttpHead *response, Error *err) {
    Str coding = http_field(response, STR("connect-content-encoding"));
    if (!coding.ptr && !http_is_grpc(response))
        coding = http_field(response, STR("grpc-encoding"));
    if (coding.len > 0 && !str_equal_nocase(coding, STR("identity")))
        return fail(err, -EBADMSG,
                    "the response's messages are compressed, so they cannot be checked for secrets");
    return 0;
}

static bool counts_its_own_bytes(const HttpHead *response) {
    static const char *const marks[] = {"application/grpc", "application/connect", "application/x-git-",
                                        "proto"};
    Str type = http_field(response, STR("Content-Type"));
    FOR_EACH(mark, marks)
        if (type.ptr && memmem(type.ptr, type.len, *mark, strlen(*mark)))
            return true;
    return false;
}

int echo_start(Echo *echo, HttpHead *response, HttpSource *content, Error *err) {
    static const Str of_coded_form[] = {
        STR("Content-Encoding"),         STR("Content-MD5"),
        STR("Content-Digest"),           STR("Repr-Digest"),
        STR("x-amz-checksum-crc32"),     STR("x-amz-checksum-crc32c"),
        STR("x-amz-checksum-crc64nvme"), STR("x-amz-checksum-sha1"),
        STR("x-amz-checksum-sha256"),
    };
    echo->content.read = read_scrubbed;
    echo->plain = content;
    echo->is_live = response->framing != HTTP_SIZED;
    if (response->framing == HTTP_NO_BODY || (response->framing == HTTP_SIZED && response->length == 0))
        return 0;

    TRY(check_message_coding(response, err));
    bool is_coded = TRY(add_decoders(echo, response, err)) > 0;
    FOR_EACH(name, of_coded_form)
        if (is_coded)
            http_remove_field(response, *name);

    bool is_grpc = http_is_grpc(response);
    bool keeps_framing = !is_coded && !is_grpc && response->framing == HTTP_SIZED &&
                         (response->length > MIN_KEPT_LENGTH || response->status == 206);
    if (is_grpc) {
        grpc_messages_start(&echo->grpc, response, echo->plain);
        echo->plain = &echo->grpc.source;
    }
    echo->scrubber.keeps_length = keeps_framing || counts_its_own_bytes(response);
    if (!keeps_framing) {
        response->framing = HTTP_CHUNKED;
        response->has_length = false;
    }
    return 0;
}

void echo_scrub_trailers(Echo *echo, Buf *trailers) {
    _buf_ Buf clean = {};
    echo->scrubber.keeps_length = false;
    scrub_whole(&echo->scrubber, buf_str(trailers), &clean);
    buf_clear(trailers);
    buf_move(trailers, &clean);
}

void echo_free(Echo *echo) {
    FOR_EACH(decoder, echo->decoders)
        if (*decoder)
            decoder_free(*decoder);
    scrubber_free(&echo->scrubber);
    grpc_messages_free(&echo->grpc);
    buf_free(&echo->out);
}
