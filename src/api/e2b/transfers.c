/* envd's /files: contents, which pass through as streams. */
#include "api/e2b/envd.h"
#include "http/content_coding.h"
#include "http/multipart.h"
#include "http/url.h"

#define UPLOAD_STALL (10 * MINUTE)
#define METADATA_FIELD "X-Metadata-"

enum {
    MAX_FILES = 10000,
    MAX_ANSWER = 8 * MIB,
};

int envd_download(Request *request, Error *err) {
    _buf_ Buf path = {};
    _call_ Call call = {};
    url_query_get(request->head.target, STR("path"), &path);
    TRY(envd_call_on_file(request, REQ_READ, buf_str(&path), 0, STR(""), &call, err));
    for (usec_t deadline = after(GUEST_REPLY_TIMEOUT);; deadline = NEVER) {
        MuxMessage message;
        TRY(call_receive(&call, &message, deadline, err));
        if (message.kind == MSG_DONE)
            return request->streaming ? 0 : respond(request, 200, NULL); /* clients look for a length of 0 */
        if (message.kind != MSG_DATA || message.payload.len == 0)
            return call_protocol_error(err);
        TRY(request->streaming ? 0 : respond_begin(request, STR("application/octet-stream")));
        TRY(respond_bytes(request, message.payload));
    }
}

typedef struct {
    HttpSource body; /* first */
    HttpSource *decoder;
    Request *request;
    Buf path, notes;
    Call file; /* that is being written, if any */
    json_t *written;
    size_t answer_size;
} Upload;

static void upload_free(Upload *upload) {
    if (upload->decoder)
        decoder_free(upload->decoder);
    buf_free(&upload->path);
    buf_free(&upload->notes);
    call_close(&upload->file);
    json_decref(upload->written);
}

static int read_body(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Request *request = ((Upload *)source)->request;
    return http_read_piece(&request->client->conn, &request->body, ret, deadline, err);
}

static int read_content(Upload *upload, Str *ret, Error *err) {
    HttpSource *source = upload->decoder ?: &upload->body;
    TRY(fiber_maybe_yield());
    return source->read(source, ret, after(UPLOAD_STALL), err);
}

static int take_metadata(const HttpHead *head, Buf *notes, Error *err) {
    size_t total = 0;
    FOR_EACH_OF(field, head->fields, head->n_fields) {
        _buf_ Buf note = {};
        if (!str_equal_nocase(str_head(field->name, strlen(METADATA_FIELD)), STR(METADATA_FIELD)))
            continue;
        for (size_t i = strlen(METADATA_FIELD); i < field->name.len; i++)
            buf_printf(&note, "%c", to_lower(field->name.ptr[i]));
        buf_append(&note, STR("="));
        buf_append(&note, field->value);
        if ((total += buf_len(&note)) > GUEST_MAX_METADATA)
            return fail(err, -EINVAL, "the metadata is too long; give up to %d bytes", GUEST_MAX_METADATA);
        field_put(notes, TAG_METADATA, buf_str(&note));
    }
    return 0;
}

/* A path in the query is for one file alone, since that is what a signature covers. */
static int begin_file(Upload *upload, Str filename, Error *err) {
    bool is_named = buf_len(&upload->path) > 0;
    if (!is_named && filename.len == 0)
        return fail(err, -EINVAL, "a file has no path; give \"path\" in the query, or each part a filename");
    if (is_named && json_array_size(upload->written) > 0)
        return fail(err, -EINVAL, "\"path\" names one file, and there are more; give each part a filename");
    if (json_array_size(upload->written) == MAX_FILES || upload->answer_size > MAX_ANSWER)
        return fail(err, -E2BIG, "the request holds too many files; send up to %d at a time", MAX_FILES);
    return envd_call_on_file(upload->request, REQ_WRITE_IN_PLACE,
                             is_named ? buf_str(&upload->path) : filename, 0, buf_str(&upload->notes),
                             &upload->file, err);
}

/* An answer before the end can only be a failure. */
static int add_to_file(Upload *upload, Str data, Error *err) {
    if (data.len == 0 || TRY(call_send(&upload->file, MSG_DATA, data, err)) == 0)
        return 0;
    return call_finish(&upload->file, NULL, NEVER, err) ?: call_protocol_error(err);
}

static int end_file(Upload *upload, Error *err) {
    _buf_ Buf entry = {};
    TRY(call_send(&upload->file, MSG_END, STR(""), err));
    TRY(call_finish(&upload->file, &entry, NEVER, err));
    call_close(&upload->file);
    Str fields = buf_str(&entry);
    upload->answer_size += fields.len;
    return json_array_append_new(
        upload->written,
        json_pack("{so, so, ss, so*}", "name", json_lossy(field_get(fields, TAG_NAME)), "path",
                  json_lossy(field_get(fields, TAG_PATH)), "type", "file", "metadata",
                  field_get(fields, TAG_METADATA).len ? envd_describe_pairs(fields, TAG_METADATA) : NULL));
}

static int take_whole(Upload *upload, Error *err) {
    TRY(begin_file(upload, STR(""), err));
    for (Str piece; TRY(read_content(upload, &piece, err));)
        TRY(add_to_file(upload, piece, err));
    return end_file(upload, err);
}

/* Uses as much of `pending` as it can. Parts that are not named "file" are skipped. */
static int take_some_parts(Upload *upload, Multipart *parser, Buf *pending, Error *err) {
    for (Str data;;) {
        bool was_in_part = parser->state == MULTIPART_CONTENT;
        int used = TRY(multipart_decode(parser, buf_str(pending), &data, err));
        bool is_in_part = parser->state == MULTIPART_CONTENT;
        if (used == 0)
            return 0;
        if (is_in_part && !was_in_part && str_equal(buf_str(&parser->name), STR("file")))
            TRY(begin_file(upload, buf_str(&parser->filename), err));
        else if (upload->file.stream)
            TRY(is_in_part ? add_to_file(upload, data, err) : end_file(upload, err));
        buf_consume(pending, (size_t)used);
    }
}

static int take_parts(Upload *upload, Multipart *parser, Error *err) {
    _buf_ Buf pending = {};
    for (Str piece; TRY(read_content(upload, &piece, err));) {
        buf_append(&pending, parser->state == MULTIPART_DONE ? STR("") : piece);
        TRY(take_some_parts(upload, parser, &pending, err));
    }
    if (parser->state != MULTIPART_DONE)
        return fail(err, -EBADMSG, "the body ends before its last boundary; send all of it");
    return json_array_size(upload->written) > 0
               ? 0
               : fail(err, -EINVAL, "the body holds no file; name each part \"file\"");
}

int envd_upload(Request *request, Error *err) {
    _cleanup_(upload_free) Upload upload = {{read_body}, .request = request, .written = json_array()};
    _multipart_ Multipart parser = {};
    Str coding = http_field(&request->head, STR("Content-Encoding"));
    if (str_equal_nocase(coding, STR("gzip")))
        upload.decoder = decoder_new(coding, &upload.body);
    else if (coding.len && !str_equal_nocase(coding, STR("identity")))
        return fail(err, -EINVAL, "that Content-Encoding is not supported; use gzip, or none");
    url_query_get(request->head.target, STR("path"), &upload.path);
    TRY(take_metadata(&request->head, &upload.notes, err));
    bool has_parts = TRY(multipart_start(&parser, http_field(&request->head, STR("Content-Type")), err));
    TRY(has_parts ? take_parts(&upload, &parser, err) : take_whole(&upload, err));
    return respond(request, 200, json_incref(upload.written));
}
