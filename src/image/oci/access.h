/* How to reach registries and sign in to them, which differs between the CLI and the puller. */
#pragma once

#include "async/conn.h"
#include "policy/host.h"

/* Whichever of these `docker login` has stored for a registry. All are empty for an anonymous pull. */
typedef struct {
    Buf password;       /* USER:PASSWORD */
    Buf identity_token; /* an OAuth refresh token, which the token service exchanges for an access token */
    Buf access_token;   /* sent to the registry as it is */
} RegistryLogin;

static inline void registry_login_free(RegistryLogin *login) {
    buf_free(&login->password);
    buf_free(&login->identity_token);
    buf_free(&login->access_token);
}

/* How much has arrived of the layer that is being read, in compressed bytes. */
typedef struct {
    uint64_t done, total; /* `total` is 0 if it is not known */
} PullProgress;

typedef struct {
    const char *mirror; /* it serves in place of Docker Hub; may be NULL */

    /* -EPROTONOSUPPORT if what answers there speaks no TLS. */
    int (*connect)(const WebUrl *url, bool with_tls, Conn *ret, Error *err);

    int (*find_login)(const char *authority, RegistryLogin *login, Error *err);

    /* Waits before a request is tried again. `why` is for the user. */
    int (*wait_to_retry)(usec_t delay, const char *why);

    const char *how_to_sign_in; /* the cure in the message for a refusal */
    bool reads_disk;            /* whether oci: and docker-archive: may name a folder or a file */
    bool refuses_http;          /* a name may not begin with http://, which could send a login in the clear */
    PullProgress *progress;     /* kept up to date, unless it is NULL */
} RegistryAccess;
