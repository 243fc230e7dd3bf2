/* Signs a request again with the real keys, by AWS Signature Version 4. No I/O. */
#pragma once

#include "base/clock.h"
#include "http/head.h"
#include "secret/secret.h"

/* Fails with -EACCES for a request that cannot be signed correctly, or that the guest has signed for another
 * region or service. Returns 1 if signing needs the whole body. */
int aws_check(const HttpHead *request, const Destination *destination, Error *err);

/* Replaces any signature that the guest made. `wall` is the time of signing. */
void aws_sign(HttpHead *request, const Destination *destination, const AwsKeys *keys, Str body, usec_t wall);
