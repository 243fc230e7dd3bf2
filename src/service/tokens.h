/* Sandbox tokens, which open one sandbox to a client that has no API key, such as a browser. See service.h
 * for the rules that all calls follow.
 *
 * A token is KEY.SIGNATURE. KEY is the id of the API key that asked for it, and is empty for a caller on the
 * socket. The signature is made with a secret of the sandbox, which never leaves the service. So a token
 * lasts through suspensions and restarts, does not open a fork, and ends with its API key. */
#pragma once

#include "service/sandboxes.h"

typedef enum {
    TOKEN_FOR_PORT,  /* one port */
    TOKEN_FOR_GUEST, /* commands, files and every port */
    TOKEN_FOR_ALL_PORTS,
} TokenKind;

typedef struct {
    TokenKind kind;
    uint16_t port; /* 0 unless it is for one port */
} TokenScope;

typedef struct {
    char sandbox[SANDBOX_ID_SIZE];
    TokenScope scope;
    char text[96];
} SandboxToken;

/* A token for one port waits for the sandbox to start. One for the guest notes its holder in the sandbox's
 * annotations, for service_find_signer(). */
int service_issue_token(const Caller *caller, const char *id, TokenScope scope, SandboxToken *ret,
                        Error *err);

/* In the rest, nobody has been authenticated yet, and `id` is never a name. Each may yield. */

/* For choosing how to answer a request that is addressed to a sandbox. The facts are not for the client to
 * see. Returns 1, or 0 if there is no such sandbox. */
int service_peek_sandbox(Service *service, Str id, SandboxInfo *ret, Error *err);

/* Whether `given` was issued for that sandbox and scope. Its API key may have ended since. */
bool service_check_token(Service *service, Str id, TokenScope scope, Str given, SandboxToken *ret);

/* A client signs a URL with the SHA-256 of a TOKEN_FOR_GUEST between two texts. */
typedef struct {
    Str before, after;
    Str digest; /* in base64, without padding */
} UrlSignature;

/* Finds the token that made the signature, among those of the sandbox `only`, or with NULL of all. */
bool service_find_signer(Service *service, const char *only, const UrlSignature *signature,
                         SandboxToken *ret);

/* Makes `*ret` the bearer of a token. Fails with ERR_UNAUTHENTICATED if its API key has ended. */
int service_authenticate_token(Service *service, const SandboxToken *token, Caller *ret, Error *err);

/* The same with no token, for a port that the sandbox's creator has made public. Fails with -EACCES unless
 * the operator allows public ports, and always for the browser's. */
int service_authenticate_public(Service *service, Str id, uint16_t port, Caller *ret, Error *err);
