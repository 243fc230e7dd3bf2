#include "gateway/redact/response.h"

#include "crypto/primitives.h"
#include "http/content_coding.h"

/* How long compressed content must stall before what has been decoded so far is released. */
#define CODED_PAUSE (50 * MSEC)

enum {
    BLOCK_SIZE = 32 * KIB,

    /* Above this size Content-Length is kept, and placeholders are padded or truncated to fit. */
    MIN_KEPT_LENGTH = 1 * MIB,
};

/* Each prefix ends with a 32-bit length. */
typedef struct MessageFormat {
    Str type; /* a prefix of the Content-Type */
    size_t prefix;
    bool counts_prefix, is_base64;
} MessageFormat;

static MessageTracker message_tracker_for(Str content_type) {
    static const MessageFormat formats[] = {
        {STR("application/grpc-web-text"), 5, .is_base64 = true},
        {STR("application/grpc"), 5},
        {STR("application/connect+"), 5},
        {STR("application/vnd.amazon.eventstream"), 4, .counts_prefix = true},
        {STR("application/vnd.kubernetes.protobuf;stream=watch"), 4},
    };
    FOR_EACH(format, formats)
        if (str_equal_nocase(str_head(content_type, format->type.len), format->type))
            return (MessageTracker){format};
    return (MessageTracker){};
}

static void follow_bytes(MessageTracker *tracker, Str bytes) {
    const MessageFormat *format = tracker->format;
    while (bytes.len > 0) {
        size_t used = 1;
        if (tracker->seen < format->prefix) {
            tracker->left = (uint32_t)(tracker->left << 8 | (uint8_t)bytes.ptr[0]);
            if (++tracker->seen == format->prefix && format->counts_prefix)
                tracker->left -= MIN(tracker->left, format->prefix);
        } else {
            used = MIN(bytes.len, tracker->left);
            tracker->left -= used;
        }
        if (tracker->seen == format->prefix && tracker->left == 0)
            tracker->seen = 0;
        bytes = str_skip(bytes, used);
    }
}

/* Padding may come after any group, so each is decoded alone. */
static void follow_base64(MessageTracker *tracker, Str text) {
    _buf_ Buf bytes = {};
    FOR_EACH_OF(digit, text.ptr, text.len) {
        tracker->group[tracker->group_length++] = *digit;
        tracker->group_length %= sizeof(tracker->group);
        if (tracker->group_length == 0 &&
            base64_decode(&bytes, (Str){tracker->group, sizeof(tracker->group)}) < 0) {
            tracker->format = NULL;
            return;
        }
    }
    follow_bytes(tracker, buf_str(&bytes));
}

static void message_tracker_follow(MessageTracker *tracker, Str piece) {
    if (tracker->format)
        (tracker->format->is_base64 ? follow_base64 : follow_bytes)(tracker, piece);
}

static bool is_between_messages(const MessageTracker *tracker) {
    return tracker->format && tracker->seen == 0 && tracker->group_length == 0;
}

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

/* The response to such a request states the compressed length. If the guest's own text is compressed along
 * with a secret, that reveals how much the two have in common. */
static bool asks_for_length(const HttpHead *request) {
    return str_equal(request->method, STR("HEAD")) || http_field(request, STR("Range")).ptr;
}

void response_filter_prepare_request(ResponseFilter *filter, HttpHead *request) {
    range_filter_widen(&filter->range, request);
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

static void redact_field(ResponseFilter *filter, HttpHead *head, Str *text) {
    if (!redactor_may_change(&filter->redactor, *text))
        return;
    _buf_ Buf clean = {};
    uint64_t before = filter->redactor.replaced;
    redact_whole(&filter->redactor, *text, &clean);
    if (filter->redactor.replaced != before)
        *text = http_keep(head, buf_str(&clean));
}

void response_filter_head(ResponseFilter *filter, HttpHead *response) {
    redact_field(filter, response, &response->reason);
    FOR_EACH_OF(field, response->fields, response->n_fields) {
        redact_field(filter, response, &field->name);
        redact_field(filter, response, &field->value);
        if (!http_is_token(field->name))
            field->name = STR("Airlock-Redacted");
    }
}

static int take_piece(ResponseFilter *filter, usec_t deadline, Error *err) {
    Str piece;
    bool has_more = TRY(filter->plain->read(filter->plain, &piece, deadline, err));
    if (filter->range.is_partial)
        TRY(range_filter_count(&filter->range, has_more ? piece.len : 0, err));
    filter->has_ended = !has_more;
    if (filter->has_ended) {
        redact_end(&filter->redactor, &filter->out);
    } else {
        message_tracker_follow(&filter->messages, piece);
        redact_piece(&filter->redactor, piece, &filter->out);
    }
    return 0;
}

/* Such a message cannot be held for long, as the server may wait for a reply before it sends the next. */
static bool holds_end_of_message(const ResponseFilter *filter) {
    return is_between_messages(&filter->messages) && buf_len(&filter->redactor.held) > 0;
}

/* The sizes of a decoder's pieces reveal how well the content compressed, so they are joined into blocks. */
static bool has_enough(const ResponseFilter *filter) {
    return buf_len(&filter->out) >= (filter->is_coded || holds_end_of_message(filter) ? BLOCK_SIZE : 1);
}

/* After a failure, held text is never released. The end of a message releases it only if the stream pauses
 * there. Otherwise a guest that can choose the Content-Type could make a message end in the middle of a
 * secret. */
static int read_redacted(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    ResponseFilter *filter = (ResponseFilter *)source;
    buf_consume(&filter->out, filter->delivered);
    filter->delivered = 0;
    for (usec_t pause = NEVER; !filter->has_ended && !has_enough(filter);) {
        bool may_pause = filter->is_live && (buf_len(&filter->out) > 0 || holds_end_of_message(filter));
        if (may_pause && pause == NEVER)
            pause = filter->is_coded ? after(CODED_PAUSE) : 0;
        int r = take_piece(filter, may_pause ? MIN(pause, deadline) : deadline, err);
        if (r == -ETIMEDOUT && may_pause) {
            if (holds_end_of_message(filter))
                redact_end(&filter->redactor, &filter->out);
            if (buf_len(&filter->out) > 0)
                break;
        } else {
            TRY(r);
        }
    }
    *ret = str_head(buf_str(&filter->out), filter->is_coded ? BLOCK_SIZE : SIZE_MAX);
    filter->delivered = ret->len;
    return ret->len > 0;
}

static int read_range(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    RangeFilter *range = &((ResponseFilter *)source)->range;
    for (Str piece; TRY(read_redacted(source, &piece, deadline, err));)
        if ((*ret = range_filter_cut(range, piece)).len > 0)
            return 1;
    *ret = range->ending;
    range->ending = STR("");
    return ret->len > 0;
}

/* Returns the number of decoders. The last encoding that was applied is decoded first. */
static int add_decoders(ResponseFilter *filter, const HttpHead *response, Error *err) {
    Str names[MAX_CONTENT_CODINGS];
    int count = 0;
    for (size_t i = 0; i < response->n_fields; i++) {
        if (!http_is_same_name(response->fields[i].name, STR("Content-Encoding")))
            continue;
        for (Str list = response->fields[i].value, name; str_next(&list, ',', &name);) {
            name = str_trim(name);
            /* S3 returns "aws-chunked" for an object that was uploaded that way, but does not apply it. */
            if (name.len == 0 || str_equal_nocase(name, STR("identity")) ||
                str_equal_nocase(name, STR("aws-chunked")))
                continue;
            if (!coding_is_known(name) || count == MAX_CONTENT_CODINGS)
                return fail(err, -EBADMSG,
                            "the response is in the coding \"%.*s\", so it cannot be checked for secrets",
                            STR_ARG(response->fields[i].value));
            names[count++] = name;
        }
    }
    for (int i = count - 1; i >= 0; i--)
        filter->plain = filter->decoders[i] = decoder_new(names[i], filter->plain);
    return count;
}

/* gRPC-Web and Connect can compress each message too, but only gRPC's compression is decoded. */
static int check_message_coding(const HttpHead *response, Error *err) {
    Str coding = http_field(response, STR("connect-content-encoding"));
    if (!coding.ptr && !http_is_grpc(response))
        coding = http_field(response, STR("grpc-encoding"));
    if (coding.len > 0 && !str_equal_nocase(coding, STR("identity")))
        return fail(err, -EBADMSG,
                    "the response's messages are compressed, so they cannot be checked for secrets");
    return 0;
}

static bool has_length_prefixes(const HttpHead *response) {
    static const char *const marks[] = {"application/grpc", "application/connect", "application/x-git-",
                                        "proto", "amazon.eventstream"};
    Str type = http_field(response, STR("Content-Type"));
    FOR_EACH(mark, marks)
        if (type.ptr && memmem(type.ptr, type.len, *mark, strlen(*mark)))
            return true;
    return false;
}

/* Digests no longer match content that the guest gets decoded or in part. */
static void remove_digests(HttpHead *response) {
    static const Str names[] = {
        STR("Content-MD5"),           STR("Content-Digest"),           STR("x-amz-checksum-crc32"),
        STR("x-amz-checksum-crc32c"), STR("x-amz-checksum-crc64nvme"), STR("x-amz-checksum-sha1"),
        STR("x-amz-checksum-sha256"),
    };
    FOR_EACH(name, names)
        http_remove_field(response, *name);
}

int response_filter_start(ResponseFilter *filter, HttpHead *response, HttpSource *content, Error *err) {
    filter->content.read = read_redacted;
    filter->plain = content;
    filter->is_live = response->framing != HTTP_SIZED;
    if (response->framing == HTTP_NO_BODY || (response->framing == HTTP_SIZED && response->length == 0))
        return 0;

    TRY(check_message_coding(response, err));
    filter->is_coded = TRY(add_decoders(filter, response, err)) > 0;
    TRY(range_filter_narrow(&filter->range, response, filter->is_coded, err));
    if (filter->is_coded || filter->range.left < filter->range.unread)
        remove_digests(response);
    if (filter->is_coded) {
        http_remove_field(response, STR("Content-Encoding"));
        http_remove_field(response, STR("Repr-Digest"));
    }
    if (filter->range.is_partial) {
        filter->content.read = read_range;
        filter->redactor.keeps_length = true;
        return 0;
    }

    bool is_grpc = http_is_grpc(response);
    bool keeps_framing = !filter->is_coded && !is_grpc && response->framing == HTTP_SIZED &&
                         response->length > MIN_KEPT_LENGTH;
    if (is_grpc) {
        grpc_messages_start(&filter->grpc, response, filter->plain);
        filter->plain = &filter->grpc.source;
    }
    if (filter->is_live)
        filter->messages = message_tracker_for(http_field(response, STR("Content-Type")));
    filter->redactor.keeps_length = keeps_framing || has_length_prefixes(response);
    if (!keeps_framing) {
        response->framing = HTTP_CHUNKED;
        response->has_length = false;
    }
    return 0;
}

void response_filter_trailers(ResponseFilter *filter, Buf *trailers) {
    _buf_ Buf clean = {};
    filter->redactor.keeps_length = false;
    redact_whole(&filter->redactor, buf_str(trailers), &clean);
    buf_clear(trailers);
    buf_move(trailers, &clean);
}

void response_filter_free(ResponseFilter *filter) {
    FOR_EACH(decoder, filter->decoders)
        if (*decoder)
            decoder_free(*decoder);
    redactor_free(&filter->redactor);
    grpc_messages_free(&filter->grpc);
    buf_free(&filter->out);
}
