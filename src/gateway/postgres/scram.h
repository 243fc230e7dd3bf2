/* The client's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677). No I/O. */
#pragma once

#include "base/error.h"
#include "crypto/primitives.h"

enum {
    SCRAM_USUAL_ITERATIONS = 4096,
    SCRAM_MAX_ITERATIONS = 10 * 1000 * 1000,
};

/* RFC 5802 §6. Each is also the start of the first message. */
#define SCRAM_BOUND "p=tls-server-end-point,,"
#define SCRAM_NOT_OFFERED "y,," /* a server that did offer binding then knows that its offer was removed */
#define SCRAM_UNBOUND "n,,"

/* The caller sets the first four fields, and what they point to must outlive it. */
typedef struct {
    const char *binding;
    Str certificate_hash; /* empty unless it is bound */
    const char *user, *nonce;
    uint8_t server_signature[SHA256_SIZE];
} Scram;

/* The server's first message. It points into that, and the caller frees `salt`. */
typedef struct {
    Str text, nonce;
    Buf salt;
    uint64_t iterations;
} ScramChallenge;

void scram_begin(const Scram *scram, Buf *out);

/* -EBADMSG if it is malformed, answers another nonce, or asks for too many iterations. */
int scram_parse_challenge(const Scram *scram, Str text, ScramChallenge *out);

/* Appends the client's final message. Yields. */
int scram_answer(Scram *scram, const ScramChallenge *challenge, Str password, Buf *out);

/* Whether the server's final message shows that it knows the password too. */
bool scram_verify(const Scram *scram, Str text);
