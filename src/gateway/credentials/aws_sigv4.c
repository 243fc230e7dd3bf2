#include "gateway/credentials/aws_sigv4.h"

#include "base/alloc.h"
#include "http/url.h"

/* Credential=ID/DATE/REGION/SERVICE/aws4_request */
static int check_scope(Str authorization, const Destination *destination, Error *err) {
    Str scope, skipped;
    if (str_strip_prefix(&authorization, STR("AWS4-ECDSA")))
        return fail(err, -EACCES,
                    "the request is signed for several regions, which the gateway cannot redo with the real "
                    "keys; use a regional endpoint");
    if (!str_strip_prefix(&authorization, STR(AWS_ALGORITHM " ")))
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
    Str payload = http_field(request, AWS_PAYLOAD_FIELD), path = url_path(request->target);
    TRY(check_scope(http_field(request, STR("Authorization")), destination, err));
    if (url_query_get(request->target, STR("X-Amz-Signature"), &unused) ||
        url_query_get(request->target, STR("AWSAccessKeyId"), &unused))
        return fail(err, -EACCES,
                    "the URL is presigned, which the gateway cannot redo with the real keys; let the client "
                    "sign the headers");
    if (str_strip_prefix(&payload, STR("STREAMING-AWS4-")) ||
        http_field_count(request, AWS_PAYLOAD_FIELD) > 1)
        return fail(err, -EACCES,
                    "each chunk of the body is signed, which the gateway cannot redo with the real keys; "
                    "turn off chunked payload signing in the client");
    if (!aws_is_s3(destination->service) &&
        (memmem(path.ptr, path.len, "//", 2) || memmem(path.ptr, path.len, "/./", 3) ||
         memmem(path.ptr, path.len, "/../", 4)))
        return fail(
            err, -EACCES,
            "the path is not in its normal form, so it cannot be signed; leave out \"//\", \".\" and \"..\"");
    return !payload.ptr && !aws_is_s3(destination->service);
}
