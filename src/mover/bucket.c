/* A store that is an S3 bucket. */
#include <inttypes.h>
#include <openssl/evp.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/memfd.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "mover/credentials.h"
#include "mover/launcher_call.h"
#include "mover/replies.h"
#include "mover/round_trip.h"
#include "protocol/mover.h"
#include "protocol/uplink.h"
#include "secret/aws_signature.h"

#define OBJECTS STORE_OUTER_FOLDER "/" STORE_INNER_FOLDER "/"
#define FIRST_PAUSE (200 * MSEC)
#define MAX_PAUSE (5 * SEC)
#define OUTAGE_MEMORY (5 * SEC)
#define MAX_SKEW (4 * MINUTE) /* some servers allow only five */

enum {
    MAX_ATTEMPTS = 8,
    MAX_STALLS = 3,
    MAX_CORRECTIONS = 4,
};

/* An attempt returns this if it has learned something, so that the next is worth making at once. */
enum {
    CORRECTED = 1
};

typedef struct {
    const Config *config;
    const char *method;
    const char *name;  /* NULL for the bucket itself */
    const char *query; /* with its "?" */
    Str body;
    Buf checksum;
    const Download *download;
    Buf text;             /* the body of the successful response */
    json_t *last_refused; /* credentials */
} Call;

static ReplyWord bucket_region; /* if the store has named another than the one in the settings */
static usec_t outage_end;       /* until then, calls are not retried */

static void call_free(Call *call) {
    buf_free(&call->checksum);
    buf_free(&call->text);
    json_decref(call->last_refused);
}

static const char *region_of(const json_t *settings) {
    return *bucket_region.text ? bucket_region.text : aws_region(settings);
}

/* A name with a dot would not match the wildcard in AWS's certificate. */
static bool is_virtual_host(const char *bucket, const json_t *settings) {
    const char *style = json_text(settings, "addressing_style");
    if (streq(style, "virtual") || streq(style, "path"))
        return streq(style, "virtual");
    return !*json_text(settings, "endpoint") &&
           !bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static void put_url(Buf *out, const Call *call, const json_t *settings) {
    const StoreConfig *store = &call->config->store;
    _free_ char *host = aws_host("s3", region_of(settings)), *usual = xasprintf("https://%s", host);
    Str scheme, rest = str_from(json_string_value(json_object_get(settings, "endpoint")) ?: usual);
    str_cut(rest, ':', &scheme, &rest);
    str_strip_prefix(&rest, STR("//"));
    str_strip_suffix(&rest, STR("/"));

    bool is_virtual = is_virtual_host(store->bucket, settings);
    if (is_virtual)
        buf_printf(out, "%.*s://%s.%.*s", STR_ARG(scheme), store->bucket, (int)rest.len, rest.ptr);
    else
        buf_printf(out, "%.*s://%.*s/%s", STR_ARG(scheme), (int)rest.len, rest.ptr, store->bucket);
    if (!call->name) {
        buf_printf(out, "%s%s", is_virtual ? "/" : "", call->query);
        return;
    }
    for (Str prefix = str_from(store->prefix), part; str_next(&prefix, '/', &part);) {
        buf_append(out, STR("/"));
        url_encode(out, part);
    }
    buf_printf(out, "/" OBJECTS "%s", call->name);
}

static int prepare(RoundTrip *trip, const Call *call, const json_t *credentials, Error *err) {
    const json_t *settings = json_object_get(credentials, "settings"),
                 *keys = json_object_get(credentials, "keys");
    HttpHead *request = &trip->request;
    _buf_ Buf url = {};
    put_url(&url, call, settings);
    TRY(round_trip_begin(trip, call->method, buf_cstr(&url), err));
    if (buf_len(&call->checksum) > 0)
        http_add_field(request, STR("Content-MD5"), buf_str(&call->checksum));
    if (call->download) {
        _free_ char *range = xasprintf("bytes=%" PRIu64 "-%" PRIu64, call->download->offset,
                                       call->download->offset + call->download->length - 1);
        http_add_field(request, STR("Range"), http_keep(request, str_from(range)));
    }
    const AwsKeys signer = {str_from(json_text(keys, "id")), str_from(json_text(keys, "secret")),
                            str_from(json_text(keys, "token"))};
    aws_sign(request, (AwsScope){region_of(settings), "s3"}, &signer, STR(""), store_clock());
    return 0;
}

static int load_roots(const Config *config, Error *err) {
    static bool has_loaded;
    json_auto_t *settings = json_object();
    _message_ Message reply = {};
    _cleanup_(mapping_free) Str roots = {};
    if (has_loaded)
        return 0;
    TRY(ask_launcher("roots", NULL, &reply, err));
    TRY(memfd_map(reply.fds[0], &roots));
    round_trips_configure(&config->egress, settings, roots);
    has_loaded = true;
    return 0;
}

/* For a node. */
static int prepare_through_control(RoundTrip *trip, Call *call, Error *err) {
    const Download *download = call->download ?: &(Download){};
    json_auto_t *signed_request = NULL;
    TRY(load_roots(call->config, err));
    int r = uplink_ask("mover.sign",
                       json_pack("{ss, ss?, sI, sI, ss}", "method", call->method, "name", call->name,
                                 "offset", (json_int_t)download->offset, "length",
                                 (json_int_t)download->length, "checksum", buf_cstr(&call->checksum)),
                       &signed_request, err);
    TRY(r == ERR_UNAVAILABLE ? -EAGAIN : r);
    TRY(round_trip_begin(trip, call->method, json_text(signed_request, "url"), err));
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(signed_request, "fields"), name, value)
        http_set_field(&trip->request, http_keep(&trip->request, str_from(name)),
                       http_keep(&trip->request, json_str(value)));
    return 0;
}

static bool is_among(const char *code, const char *const *codes) {
    while (*codes && !streq(code, *codes))
        codes++;
    return *codes;
}

/* The Location of a redirect is never followed, so requests go only where the operator has said. */
static bool learn_region(const RoundTrip *trip, const char *signed_for) {
    ReplyWord region = reply_word(http_field(&trip->response, STR("x-amz-bucket-region")));
    if (!*region.text)
        region = xml_word(buf_str(&trip->text), "Region");
    if (s3_region_check(str_from(region.text), NULL) < 0 || streq(region.text, signed_for))
        return false;
    if (!streq(region.text, bucket_region.text))
        log_line("the store's bucket is in the region %s, not %s", region.text, signed_for);
    bucket_region = region;
    return true;
}

/* `offset` is what store_clock() was ahead by when the request was signed. */
static bool learn_time(const RoundTrip *trip, int64_t offset) {
    usec_t theirs;
    if (http_date_parse(http_field(&trip->response, STR("Date")), &theirs) < 0 ||
        llabs((int64_t)(theirs - clock_wall()) - offset) < (int64_t)MAX_SKEW)
        return false;
    log_line("this host's clock and the store's differ by %lld seconds; check that this host keeps time",
             llabs((int64_t)(theirs - clock_wall())) / (int64_t)SEC);
    store_clock_set(theirs);
    return true;
}

/* The text of an error can quote the keys, so only its code is shown. */
static int explain(Call *call, const RoundTrip *trip, json_t *credentials, Error *err) {
    unsigned status = trip->response.status;
    ReplyWord word = xml_word(buf_str(&trip->text), "Code");
    const char *code = word.text, *source = json_text(credentials, "source");
    _free_ char *answer = xasprintf("%u%s%s", status, *code ? " " : "", code);

    if (streq(code, "NoSuchKey") || (call->download && status == 416))
        return streq(call->method, "DELETE") ? 0 : fail(err, -ENODATA, "it answered %s", answer);
    if (streq(code, "NoSuchBucket"))
        return fail(err, -ENOENT,
                    "there is no such bucket at %.*s; create it, or correct `store` in config.yaml",
                    STR_ARG(trip->url.authority));
    if (status == 507 || strstr(code, "Quota") || strstr(code, "StorageFull"))
        return fail(err, -ENOSPC, "it is full (%s); free some space in it, or raise its quota", answer);
    if (status_is_transient(status) ||
        is_among(code, ARGV("SlowDown", "RequestTimeout", "BadDigest", "IncompleteBody", "OperationAborted")))
        return fail(err, -EAGAIN, "%.*s answered %s", STR_ARG(trip->url.authority), answer);
    if (status != 401 && status != 403 && !strstr(code, "Token"))
        return fail(err, -EPROTO, "%.*s answered %s; check the endpoint, the region and addressing_style",
                    STR_ARG(trip->url.authority), answer);

    credentials_expire(credentials);
    json_decref(call->last_refused);
    call->last_refused = json_incref(credentials);
    if (streq(code, "AccessDenied"))
        error_format(err,
                     "it denies a %s to %s (%s); allow s3:PutObject, s3:GetObject, s3:DeleteObject and "
                     "s3:ListBucket",
                     call->method, source, answer);
    else
        error_format(err, "it refuses the keys from %s (%s); correct or renew them", source, answer);
    return CORRECTED;
}

static int attempt(Call *call, Error *err) {
    json_auto_t *credentials = NULL;
    Error why = {};
    bool is_node = call->config->store.is_fleets;
    if (is_node)
        credentials = json_pack("{ss}", "source", "the control server");
    int r = is_node ? 0 : credentials_get(call->config, &credentials, &why);
    if (r < 0)
        return fail(err, r, "%s", error_message(r, &why));

    /* The same keys would get the same refusal, which is still in `err`. */
    if (json_equal(credentials, call->last_refused))
        return -EACCES;

    _round_trip_ RoundTrip trip = {.body = call->body, .download = call->download};
    ReplyWord region = reply_word(str_from(region_of(json_object_get(credentials, "settings"))));
    int64_t clock_offset = (int64_t)(store_clock() - clock_wall());
    TRY(is_node ? prepare_through_control(&trip, call, err) : prepare(&trip, call, credentials, err));
    TRY(round_trip_run(&trip, err));
    unsigned status = trip.response.status;
    if (status < 300) {
        buf_move(&call->text, &trip.text);
        return call->download && trip.received < call->download->length ? -ENODATA : 0;
    }
    if (status <= 403 && !is_node && (learn_region(&trip, region.text) || learn_time(&trip, clock_offset)))
        return fail(err, CORRECTED,
                    "it keeps refusing the region or the time; check s3.region, and the clock");
    return explain(call, &trip, credentials, err);
}

/* Calls that queue behind one that has just given up get one attempt each, so that they all fail soon. */
static int run(Call *call, Error *err) {
    unsigned failures = 0, stalls = 0, corrections = 0;
    for (usec_t pause = FIRST_PAUSE;;) {
        int r = attempt(call, err);
        if (r == CORRECTED) {
            TRY(++corrections > MAX_CORRECTIONS ? -EACCES : 0);
            continue;
        }
        if (r != -EAGAIN && r != -ETIMEDOUT) {
            outage_end = r == 0 ? 0 : outage_end;
            return r;
        }
        stalls += r == -ETIMEDOUT;
        if (++failures == MAX_ATTEMPTS || stalls == MAX_STALLS)
            outage_end = after(OUTAGE_MEMORY);
        if (clock_now() < outage_end)
            return fail(err, r, "%s; check that it is up and can be reached, and try again", err->message);
        TRY(fiber_sleep(pause / 2 + random_u64() % (pause / 2)));
        pause = MIN(2 * pause, MAX_PAUSE);
    }
}

/* Content-MD5 is the one checksum that every S3 server verifies. The signature covers it. */
static int compute_checksum(void *argument) {
    Call *call = argument;
    uint8_t digest[EVP_MAX_MD_SIZE];
    size_t size;
    if (!EVP_Q_digest(NULL, "MD5", NULL, call->body.ptr, call->body.len, digest, &size))
        return -EOPNOTSUPP;
    base64_encode(&call->checksum, (Str){(const char *)digest, size});
    return 0;
}

static int put(const Config *config, const char *name, Str bytes, bool may_create, Error *err) {
    _cleanup_(call_free) Call call = {config, "PUT", name, .body = bytes};
    int r = fiber_offload(compute_checksum, &call);
    return r < 0 ? fail_code(err, r, "cannot compute an MD5 checksum") : run(&call, err);
}

static int get(const Config *config, const char *name, const Download *download, Error *err) {
    _cleanup_(call_free) Call call = {config, "GET", name, .download = download};
    return run(&call, err);
}

static int remove_object(const Config *config, const char *name, Error *err) {
    _cleanup_(call_free) Call call = {config, "DELETE", name};
    return run(&call, err);
}

static int list(const Config *config, const char *page, Strv *names, Buf *next, Error *err) {
    _free_ char *prefix = xasprintf("%s" OBJECTS, config->store.prefix);
    _buf_ Buf query = {};
    buf_append(&query, STR("?list-type=2&prefix="));
    url_encode(&query, str_from(prefix));
    buf_append(&query, *page ? STR("&continuation-token=") : STR(""));
    url_encode(&query, str_from(page));

    _cleanup_(call_free) Call call = {config, "GET", .query = buf_cstr(&query)};
    TRY(run(&call, err));
    if (listing_parse(buf_str(&call.text), str_from(prefix), names, next) < 0)
        return fail(err, -EBADMSG, "its answer is not a list of objects; check the endpoint");
    return 0;
}

int bucket_sign(const Config *config, const char *method, const char *name, const Download *download,
                Str checksum, json_t **ret, Error *err) {
    _cleanup_(call_free) Call call = {config, method, name, .download = download};
    _round_trip_ RoundTrip trip = {};
    json_auto_t *credentials = NULL, *fields = json_object();
    _buf_ Buf url = {};
    buf_append(&call.checksum, checksum);
    TRY(credentials_get(config, &credentials, err));
    TRY(prepare(&trip, &call, credentials, err));
    put_url(&url, &call, json_object_get(credentials, "settings"));
    FOR_EACH_OF(field, trip.request.fields, trip.request.n_fields)
        json_object_setn_new(fields, field->name.ptr, field->name.len,
                             json_stringn(field->value.ptr, field->value.len));
    *ret = json_pack("{ss, sO}", "url", buf_cstr(&url), "fields", fields);
    return 0;
}

const Backend bucket_backend = {put, get, remove_object, list};
