#include "api/e2b/envd/transfers.h"

#include "api/e2b/envd/fields.h"
#include "http/content_coding.h"
#include "http/multipart.h"
#include "http/url.h"

#define UPLOAD_STALL (10 * MINUTE)
#define METADATA_FIELD "X-Metadata-"

enum {
    MAX_FILES = 10000,
    MAX_REPLY = 8 * MIB,
};

int envd_download(Request *request, Error *err) {
    _buf_ Buf path = {};
    _call_ Call call = {};
    EnvdUser user;
    FileRequest file;
    Str piece;
    url_query_get(request->head.target, STR("path"), &path);
    TRY(envd_file_request(request, buf_str(&path), &user, &file, err));
    TRY(guest_record_copy(request->guest, false, &file, err));
    TRY(guest_read_file(guest_channel(request->guest), &file, &call, err));

    /* Clients recognise an empty file by a Content-Length of 0, which a streamed response lacks. */
    if (!TRY(call_read(&call, &piece, after(GUEST_REPLY_TIMEOUT), err)))
        return respond(request, 200, NULL);
    TRY(respond_begin(request, STR("application/octet-stream")));
    do
        TRY(respond_bytes(request, piece));
    while (TRY(call_read(&call, &piece, NEVER, err)));
    return 0;
}

typedef struct {
    HttpSource body; /* first, so that read_body() can find the Upload */
    HttpSource *decoder;
    Request *request;
    Buf path;      /* from the query, or empty */
    Strv metadata; /* KEY=VALUE, for every file */
    Call file;     /* open while a file is being written */
    json_t *written;
    size_t reply_size;
} Upload;

static void upload_free(Upload *upload) {
    if (upload->decoder)
        decoder_free(upload->decoder);
    buf_free(&upload->path);
    strv_free(&upload->metadata);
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

static int parse_metadata(const HttpHead *head, Strv *metadata, Error *err) {
    size_t total = 0;
    FOR_EACH_OF(field, head->fields, head->n_fields) {
        _buf_ Buf pair = {};
        if (!str_equal_nocase(str_head(field->name, strlen(METADATA_FIELD)), STR(METADATA_FIELD)))
            continue;
        for (size_t i = strlen(METADATA_FIELD); i < field->name.len; i++)
            buf_printf(&pair, "%c", to_lower(field->name.ptr[i]));
        buf_append(&pair, STR("="));
        buf_append(&pair, field->value);
        if ((total += buf_len(&pair)) > GUEST_MAX_METADATA)
            return fail(err, -EINVAL, "the metadata is too long; give up to %d bytes", GUEST_MAX_METADATA);
        strv_add(metadata, buf_str(&pair));
    }
    return 0;
}

/* A path in the query allows only one file, because a signed URL covers only that path. */
static int begin_file(Upload *upload, Str filename, Error *err) {
    EnvdUser user;
    FileRequest file;
    bool is_named = buf_len(&upload->path) > 0;
    if (!is_named && filename.len == 0)
        return fail(err, -EINVAL, "a file has no path; give \"path\" in the query, or each part a filename");
    if (is_named && json_array_size(upload->written) > 0)
        return fail(err, -EINVAL, "\"path\" names one file, and there are more; give each part a filename");
    if (json_array_size(upload->written) == MAX_FILES || upload->reply_size > MAX_REPLY)
        return fail(err, -E2BIG, "the request holds too many files; send up to %d at a time", MAX_FILES);
    TRY(envd_file_request(upload->request, is_named ? buf_str(&upload->path) : filename, &user, &file, err));
    TRY(guest_record_copy(upload->request->guest, true, &file, err));
    return guest_write_file(guest_channel(upload->request->guest), &file, FILE_MODE_KEEP, &upload->metadata,
                            &upload->file, err);
}

static int add_to_file(Upload *upload, Str data, Error *err) {
    if (TRY(call_write(&upload->file, data, NEVER, err)) == 0)
        return 0;

    /* The guest has replied before the end of the file, so it must be reporting a failure. */
    return call_wait_done(&upload->file, NEVER, err) ?: call_protocol_error(err);
}

static int end_file(Upload *upload, Error *err) {
    _file_info_ FileInfo info = {};
    TRY(guest_finish_write(&upload->file, &info, NEVER, err));
    call_close(&upload->file);
    upload->reply_size += buf_len(&info.storage);
    json_auto_t *metadata = envd_describe_metadata(&info);
    return json_array_append_new(upload->written,
                                 json_pack("{so, so, ss, sO*}", "name", json_lossy(info.name), "path",
                                           json_lossy(info.path), "type", "file", "metadata",
                                           json_object_size(metadata) ? metadata : NULL));
}

static int write_body(Upload *upload, Error *err) {
    TRY(begin_file(upload, STR(""), err));
    for (Str piece; TRY(read_content(upload, &piece, err));)
        TRY(add_to_file(upload, piece, err));
    return end_file(upload, err);
}

/* Uses as much of `pending` as it can. Parts that are not named "file" are skipped. */
static int write_buffered_parts(Upload *upload, Multipart *parser, Buf *pending, Error *err) {
    for (Str data;;) {
        bool was_in_part = parser->state == MULTIPART_CONTENT;
        int used = TRY(multipart_decode(parser, buf_str(pending), &data, err));
        bool is_in_part = parser->state == MULTIPART_CONTENT;
        if (used == 0)
            return 0;
        if (is_in_part && !was_in_part && str_equal(buf_str(&parser->name), STR("file")))
            TRY(begin_file(upload, buf_str(&parser->filename), err));
        else if (call_is_open(&upload->file))
            TRY(is_in_part ? add_to_file(upload, data, err) : end_file(upload, err));
        buf_consume(pending, (size_t)used);
    }
}

static int write_parts(Upload *upload, Multipart *parser, Error *err) {
    _buf_ Buf pending = {};
    for (Str piece; TRY(read_content(upload, &piece, err));) {
        buf_append(&pending, parser->state == MULTIPART_DONE ? STR("") : piece);
        TRY(write_buffered_parts(upload, parser, &pending, err));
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
    TRY(parse_metadata(&request->head, &upload.metadata, err));
    bool has_parts = TRY(multipart_start(&parser, http_field(&request->head, STR("Content-Type")), err));
    TRY(has_parts ? write_parts(&upload, &parser, err) : write_body(&upload, err));
    return respond(request, 200, json_incref(upload.written));
}
