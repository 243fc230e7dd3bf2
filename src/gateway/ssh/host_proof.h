/* Finds the server's host key, and its signature of the session's id, in what it sent during the first key
 * exchange. That part of a connection is not encrypted (RFC 4253 §8). libssh has checked the signature, but
 * does not give it out, and the vault wants to check it too. No I/O. */
#pragma once

#include "base/buf.h"

/* Both are blobs, and point into the server's bytes. */
typedef struct {
    Str host_key, signature;
} HostProof;

/* `bytes` start at the server's first. -EBADMSG unless they hold a whole key exchange. */
int host_proof_find(Str bytes, HostProof *ret);
