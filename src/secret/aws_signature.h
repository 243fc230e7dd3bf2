/* Signs a request by AWS Signature Version 4. No I/O. */
#pragma once

#include "base/clock.h"
#include "http/head.h"
#include "secret/secret.h"

#define AWS_ALGORITHM "AWS4-HMAC-SHA256"
#define AWS_PAYLOAD_FIELD STR("x-amz-content-sha256")

typedef struct {
    const char *region, *service;
} AwsScope;

/* S3 has rules of its own: it escapes paths once, and its bodies need no signature. */
bool aws_is_s3(const char *service);

/* Replaces any signature that the request has. `wall` is the time of signing. */
void aws_sign(HttpHead *request, AwsScope signed_for, const AwsKeys *keys, Str body, usec_t wall);
