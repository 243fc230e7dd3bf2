#include "secret/aws_signature.h"

#include <time.h>

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"

bool aws_is_s3(const char *service) {
    return streq(service, "s3") || strncmp(service, "s3-", 3) == 0;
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

void aws_sign(HttpHead *request, AwsScope signed_for, const AwsKeys *keys, Str body, usec_t wall) {
    char stamp[sizeof("20260101T000000Z")], signature[65];
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){(time_t)(wall / SEC)}, &(struct tm){}));
    http_set_field(request, STR("X-Amz-Date"), http_keep(request, str_from(stamp)));
    http_remove_field(request, STR("X-Amz-Security-Token"));
    if (keys->token.len)
        http_add_field(request, STR("X-Amz-Security-Token"), http_keep(request, keys->token));
    if (aws_is_s3(signed_for.service) && !http_field(request, AWS_PAYLOAD_FIELD).ptr)
        http_add_field(request, AWS_PAYLOAD_FIELD, STR("UNSIGNED-PAYLOAD"));

    _buf_ Buf names = {}, key = {}, text = {};
    Sha256 of_body = sha256(body);
    Str stated = http_field(request, AWS_PAYLOAD_FIELD);
    Sha256 of_request = digest_request(request, aws_is_s3(signed_for.service),
                                       stated.ptr ? stated : str_from(of_body.hex), &names);
    _free_ char *scope = xasprintf("%.8s/%s/%s/aws4_request", stamp, signed_for.region, signed_for.service);

    buf_append(&key, STR("AWS4"));
    buf_append(&key, keys->secret);
    for (Str rest = str_from(scope), part; str_next(&rest, '/', &part);)
        derive(&key, part);
    buf_printf(&text, AWS_ALGORITHM "\n%s\n%s\n%s", stamp, scope, of_request.hex);
    derive(&key, buf_str(&text));
    hex_encode(buf_str(&key), signature);

    buf_clear(&text);
    buf_printf(&text, AWS_ALGORITHM " Credential=%.*s/%s, SignedHeaders=%s, Signature=%s", (int)keys->id.len,
               keys->id.ptr, scope, buf_cstr(&names), signature);
    http_set_field(request, STR("Authorization"), http_keep(request, buf_str(&text)));
}
