#include "gateway/credentials/aws_sigv4.h"

#include <time.h>

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define PAYLOAD_FIELD STR("x-amz-content-sha256")

static bool is_s3(const Destination *destination) {
    return streq(destination->service, "s3") || strncmp(destination->service, "s3-", 3) == 0;
}

/* Credential=ID/DATE/REGION/SERVICE/aws4_request */
static int check_scope(Str authorization, const Destination *destination, Error *err) {
    Str scope, skipped;
    if (str_strip_prefix(&authorization, STR("AWS4-ECDSA")))
        return fail(err, -EACCES,
                    "the request is signed for several regions, which the gateway cannot redo with the real "
                    "keys; use a regional endpoint");
    if (!str_strip_prefix(&authorization, STR(ALGORITHM " ")))
        return 0;
    str_cut(authorization, ',', &scope, &skipped);
    str_cut(scope, '/', &skipped, &scope);
    str_cut(scope, '/', &skipped, &scope);
    str_strip_suffix(&scope, STR("/aws4_request"));
    _free_ char *ours = xasprintf("%s/%s", destination->argument, destination->service);
    if (!str_equal(scope, str_from(ours)))
        return fail(
            err, -EACCES,
            "the request is signed for %.*s, but the secret is for %s only; set the client's region to match",
            STR_ARG(scope), ours);
    return 0;
}

int aws_check(const HttpHead *request, const Destination *destination, Error *err) {
    _buf_ Buf unused = {};
    Str payload = http_field(request, PAYLOAD_FIELD), path = url_path(request->target);
    TRY(check_scope(http_field(request, STR("Authorization")), destination, err));
    if (url_query_get(request->target, STR("X-Amz-Signature"), &unused) ||
        url_query_get(request->target, STR("AWSAccessKeyId"), &unused))
        return fail(err, -EACCES,
                    "the URL is presigned, which the gateway cannot redo with the real keys; let the client "
                    "sign the headers");
    if (str_strip_prefix(&payload, STR("STREAMING-AWS4-")) || http_field_count(request, PAYLOAD_FIELD) > 1)
        return fail(err, -EACCES,
                    "each chunk of the body is signed, which the gateway cannot redo with the real keys; "
                    "turn off chunked payload signing in the client");
    if (!is_s3(destination) && (memmem(path.ptr, path.len, "//", 2) || memmem(path.ptr, path.len, "/./", 3) ||
                                memmem(path.ptr, path.len, "/../", 4)))
        return fail(
            err, -EACCES,
            "the path is not in its normal form, so it cannot be signed; leave out \"//\", \".\" and \"..\"");
    return !payload.ptr && !is_s3(destination);
}

static void encode_again(Buf *out, Str text, void (*decode)(Buf *, Str)) {
    _buf_ Buf plain = {};
    decode(&plain, text);
    url_encode(out, buf_str(&plain));
}

/* S3 escapes a path once, and the others twice. */
static void put_path(Buf *out, Str path, bool once) {
    _buf_ Buf plain = {};
    (once ? url_decode : buf_append)(&plain, path);
    path = buf_str(&plain);
    for (bool more = true; more;) {
        Str segment;
        more = str_cut(path, '/', &segment, &path);
        url_encode(out, segment);
        buf_append(out, more ? STR("/") : STR("\n"));
    }
}

static void put_query(Buf *out, Str query) {
    _strv_ Strv pairs = {};
    for (Str pair, name, value; str_next(&query, '&', &pair);) {
        _buf_ Buf text = {};
        str_cut(pair, '=', &name, &value);
        encode_again(&text, name, url_decode_form);
        buf_append(&text, STR(" ")); /* a space sorts before every character of an encoded name */
        encode_again(&text, value, url_decode_form);
        if (pair.len > 0)
            strv_add(&pairs, buf_str(&text));
    }
    strv_sort(&pairs);
    for (size_t i = 0; i < pairs.count; i++) {
        pairs.items[i][strcspn(pairs.items[i], " ")] = '=';
        buf_printf(out, "%s%s", i ? "&" : "", pairs.items[i]);
    }
    buf_append(out, STR("\n"));
}

static void list_signed_fields(const HttpHead *request, Strv *names) {
    for (size_t i = 0; i < request->n_fields; i++) {
        _free_ char *name = str_dup(request->fields[i].name);
        for (char *c = name; *c; c++)
            *c = to_lower(*c);
        if ((streq(name, "host") || streq(name, "content-type") || streq(name, "content-md5") ||
             strncmp(name, "x-amz", 5) == 0) &&
            !streq(name, "x-amzn-trace-id") && !strv_contains(names, name))
            STRV_ADD(names, name);
    }
    strv_sort(names);
}

static void put_field(Buf *out, const HttpHead *request, const char *name) {
    const char *separator = ":";
    buf_append(out, str_from(name));
    for (size_t i = 0; i < request->n_fields; i++) {
        if (!str_equal_nocase(request->fields[i].name, str_from(name)))
            continue;
        buf_append(out, str_from(separator));
        separator = ",";
        Str value = request->fields[i].value;
        for (size_t j = 0; j < value.len; j++)
            if (j == 0 || value.ptr[j] != ' ' || value.ptr[j - 1] != ' ')
                buf_append(out, (Str){&value.ptr[j], 1});
    }
    buf_append(out, STR("\n"));
}

static Sha256 digest_request(const HttpHead *request, bool once, Str payload, Buf *signed_names) {
    _buf_ Buf text = {};
    _strv_ Strv names = {};
    buf_append(&text, request->method);
    buf_append(&text, STR("\n"));
    put_path(&text, url_path(request->target), once);
    put_query(&text, url_query(request->target));
    list_signed_fields(request, &names);
    for (size_t i = 0; i < names.count; i++) {
        put_field(&text, request, names.items[i]);
        buf_printf(signed_names, "%s%s", i ? ";" : "", names.items[i]);
    }
    buf_printf(&text, "\n%s\n", buf_cstr(signed_names));
    buf_append(&text, payload);
    return sha256(buf_str(&text));
}

/* Replaces `key` with its MAC of `text`. */
static void derive(Buf *key, Str text) {
    uint8_t mac[SHA256_SIZE];
    hmac_sha256(buf_str(key), text, mac);
    buf_clear(key);
    buf_append(key, (Str){(char *)mac, sizeof(mac)});
}

void aws_sign(HttpHead *request, const Destination *destination, const AwsKeys *keys, Str body, usec_t wall) {
    char stamp[sizeof("20260101T000000Z")], signature[65];
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){(time_t)(wall / SEC)}, &(struct tm){}));
    http_set_field(request, STR("X-Amz-Date"), http_keep(request, str_from(stamp)));
    http_remove_field(request, STR("X-Amz-Security-Token"));
    if (keys->token.len)
        http_add_field(request, STR("X-Amz-Security-Token"), http_keep(request, keys->token));
    if (is_s3(destination) && !http_field(request, PAYLOAD_FIELD).ptr)
        http_add_field(request, PAYLOAD_FIELD, STR("UNSIGNED-PAYLOAD"));

    _buf_ Buf names = {}, key = {}, text = {};
    Sha256 of_body = sha256(body);
    Str stated = http_field(request, PAYLOAD_FIELD);
    Sha256 of_request =
        digest_request(request, is_s3(destination), stated.ptr ? stated : str_from(of_body.hex), &names);
    _free_ char *scope =
        xasprintf("%.8s/%s/%s/aws4_request", stamp, destination->argument, destination->service);

    buf_append(&key, STR("AWS4"));
    buf_append(&key, keys->secret);
    for (Str rest = str_from(scope), part; str_next(&rest, '/', &part);)
        derive(&key, part);
    buf_printf(&text, ALGORITHM "\n%s\n%s\n%s", stamp, scope, of_request.hex);
    derive(&key, buf_str(&text));
    hex_encode(buf_str(&key), signature);

    buf_clear(&text);
    buf_printf(&text, ALGORITHM " Credential=%.*s/%s, SignedHeaders=%s, Signature=%s", (int)keys->id.len,
               keys->id.ptr, scope, buf_cstr(&names), signature);
    http_set_field(request, STR("Authorization"), http_keep(request, buf_str(&text)));
}
