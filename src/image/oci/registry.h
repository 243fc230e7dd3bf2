/* Pulls from a container registry, as the OCI distribution specification describes. */
#pragma once

#include "async/conn.h"
#include "image/oci/image_store.h"
#include "policy/host.h"

/* [http://]HOST[:PORT]/NAME[:TAG][@DIGEST] */
typedef struct {
    char authority[264], repository[256];
    char version[136]; /* the digest if there is one, or else the tag */
    bool is_plain;     /* it began with http:// */
} ImageReference;

/* `fallback` is the registry for a reference that names none, and may be NULL. */
int image_reference_parse(const char *text, const char *fallback, ImageReference *ret, Error *err);

/* How to reach registries and sign in to them, which differs between the CLI and the puller. */
typedef struct {
    const char *default_registry;

    /* -EPROTONOSUPPORT if what answers there speaks no TLS. */
    int (*connect)(const WebUrl *url, bool with_tls, Conn *ret, Error *err);

    /* Appends USER:PASSWORD, if there is one for that registry. */
    int (*credentials)(const char *authority, Buf *out, Error *err);

    const char *how_to_sign_in; /* the cure in the message for a 401 or a 403 */
} RegistryAccess;

/* Connects only when something is opened. `access` must outlive the store. */
ImageStore *registry_new(const ImageReference *reference, const RegistryAccess *access);

/* Appends the value of a parameter of a WWW-Authenticate field (RFC 9110 §11.2). */
bool challenge_get(Str challenge, Str name, Buf *out);
