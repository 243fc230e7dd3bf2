#include "gateway/redact/response.h"

#include "http/content_coding.h"

/* How long compressed content has to stand still before that counts as a pause. */
#define CODED_PAUSE (50 * MSEC)

enum {
    BLOCK_SIZE = 32 * KIB,

    /* Downloads need their length more than they need a tidy placeholder. */
    MIN_KEPT_LENGTH = 1 * MIB,
};

static void keep_known_codings(HttpHead *request) {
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
}

/* The head of such a response states the length of the coded content, and if the guest's own text is
 * compressed along with an echo, that tells how much they have in common. */
static bool asks_for_length(const HttpHead *request) {
    return str_equal(request->method, STR("HEAD")) || http_field(request, STR("Range")).ptr;
}

void echo_prepare_request(Echo *echo, HttpHead *request) {
    echo_range_widen(&echo->range, request);
    if (asks_for_length(request))
        http_set_field(request, STR("Accept-Encoding"), STR("identity"));
    else
        keep_known_codings(request);
    http_remove_field(request, STR("Sec-WebSocket-Extensions"));
    http_remove_field(request, STR("connect-accept-encoding"));
    http_remove_field(request, STR("grpc-accept-encoding"));
    if (http_is_grpc(request))
        http_set_field(request, STR("grpc-accept-encoding"), STR("identity,gzip,deflate"));
}

static void scrub_part(Echo *echo, HttpHead *head, Str *text) {
    if (!scrubber_may_change(&echo->scrubber, *text))
        return;
    _buf_ Buf clean = {};
    uint64_t before = echo->scrubber.replaced;
    redact_whole(&echo->scrubber, *text, &clean);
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

static int take_piece(Echo *echo, usec_t deadline, Error *err) {
    Str piece;
    bool has_more = TRY(echo->plain->read(echo->plain, &piece, deadline, err));
    if (echo->range.is_partial)
        TRY(echo_range_count(&echo->range, has_more ? piece.len : 0, err));
    echo->has_ended = !has_more;
    if (echo->has_ended) {
        redact_end(&echo->scrubber, &echo->out);
    } else {
        echo_messages_follow(&echo->messages, piece);
        redact_piece(&echo->scrubber, piece, &echo->out);
    }
    return 0;
}

/* The server may want an answer to such a message before it sends the next. */
static bool holds_end_of_message(const Echo *echo) {
    return echo_messages_are_whole(&echo->messages) && buf_len(&echo->scrubber.held) > 0;
}

/* Where a decoder's pieces end tells how well the content was compressed, so they are joined into blocks. */
static bool has_enough(const Echo *echo) {
    return buf_len(&echo->out) >= (echo->is_coded || holds_end_of_message(echo) ? BLOCK_SIZE : 1);
}

/* After a failure, what is held back is never released. The end of a message releases it only if the stream
 * pauses there: a guest that can choose the type of some content could otherwise have it end inside an echo.
 */
static int read_scrubbed(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Echo *echo = (Echo *)source;
    buf_consume(&echo->out, echo->delivered);
    echo->delivered = 0;
    for (usec_t pause = NEVER; !echo->has_ended && !has_enough(echo);) {
        bool may_pause = echo->is_live && (buf_len(&echo->out) > 0 || holds_end_of_message(echo));
        if (may_pause && pause == NEVER)
            pause = echo->is_coded ? after(CODED_PAUSE) : 0;
        int r = take_piece(echo, may_pause ? MIN(pause, deadline) : deadline, err);
        if (r == -ETIMEDOUT && may_pause) {
            if (holds_end_of_message(echo))
                redact_end(&echo->scrubber, &echo->out);
            if (buf_len(&echo->out) > 0)
                break;
        } else {
            TRY(r);
        }
    }
    *ret = str_head(buf_str(&echo->out), echo->is_coded ? BLOCK_SIZE : SIZE_MAX);
    echo->delivered = ret->len;
    return ret->len > 0;
}

static int read_range(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    EchoRange *range = &((Echo *)source)->range;
    for (Str piece; TRY(read_scrubbed(source, &piece, deadline, err));)
        if ((*ret = echo_range_cut(range, piece)).len > 0)
            return 1;
    *ret = range->ending;
    range->ending = STR("");
    return ret->len > 0;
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
                                        "proto", "amazon.eventstream"};
    Str type = http_field(response, STR("Content-Type"));
    FOR_EACH(mark, marks)
        if (type.ptr && memmem(type.ptr, type.len, *mark, strlen(*mark)))
            return true;
    return false;
}

/* For content that the guest gets decoded, or in part. */
static void remove_digests(HttpHead *response) {
    static const Str names[] = {
        STR("Content-MD5"),           STR("Content-Digest"),           STR("x-amz-checksum-crc32"),
        STR("x-amz-checksum-crc32c"), STR("x-amz-checksum-crc64nvme"), STR("x-amz-checksum-sha1"),
        STR("x-amz-checksum-sha256"),
    };
    FOR_EACH(name, names)
        http_remove_field(response, *name);
}

int echo_start(Echo *echo, HttpHead *response, HttpSource *content, Error *err) {
    echo->content.read = read_scrubbed;
    echo->plain = content;
    echo->is_live = response->framing != HTTP_SIZED;
    if (response->framing == HTTP_NO_BODY || (response->framing == HTTP_SIZED && response->length == 0))
        return 0;

    TRY(check_message_coding(response, err));
    echo->is_coded = TRY(add_decoders(echo, response, err)) > 0;
    TRY(echo_range_narrow(&echo->range, response, echo->is_coded, err));
    if (echo->is_coded || echo->range.left < echo->range.unread)
        remove_digests(response);
    if (echo->is_coded) {
        http_remove_field(response, STR("Content-Encoding"));
        http_remove_field(response, STR("Repr-Digest"));
    }
    if (echo->range.is_partial) {
        echo->content.read = read_range;
        echo->scrubber.keeps_length = true;
        return 0;
    }

    bool is_grpc = http_is_grpc(response);
    bool keeps_framing =
        !echo->is_coded && !is_grpc && response->framing == HTTP_SIZED && response->length > MIN_KEPT_LENGTH;
    if (is_grpc) {
        grpc_messages_start(&echo->grpc, response, echo->plain);
        echo->plain = &echo->grpc.source;
    }
    if (echo->is_live)
        echo->messages = echo_messages_for(http_field(response, STR("Content-Type")));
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
    redact_whole(&echo->scrubber, buf_str(trailers), &clean);
    buf_clear(trailers);
    buf_move(trailers, &clean);
}

void echo_free(Echo *echo) {
    FOR_EACH(decoder, echo->decoders)
        if (*decoder)
            decoder_free(*decoder);
    redactor_free(&echo->scrubber);
    grpc_messages_free(&echo->grpc);
    buf_free(&echo->out);
}
