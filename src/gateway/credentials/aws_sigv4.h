/* Checks that a guest's request to AWS can be signed again with the real keys. No I/O. */
#pragma once

#include "secret/aws_signature.h"

/* Fails with -EACCES for a request that cannot be signed correctly, or that the guest has signed for another
 * region or service. Returns 1 if signing needs the whole body. */
int aws_check(const HttpHead *request, const Destination *destination, Error *err);
