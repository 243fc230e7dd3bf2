/* Reads container images, in the OCI format and in Docker's. Layers are only verified and decompressed here:
 * they are unpacked inside a guest. For an image in a registry, opening and reading yield. */
#pragma once

#include "archive/tar.h"
#include "base/json.h"
#include "crypto/primitives.h"
#include "image/oci/registry.h"

/* Followed by the digits of its diff_id, it is a layer's key in the build cache. */
#define LAYER_KEY_PREFIX "layer-"

typedef struct {
    ImageStore *store;
    const RegistryAccess *access;
    json_t *config; /* its "config": Env, User, WorkingDir and so on */
    json_t *layers; /* [{"name" in the store, "diff_id"}], with "digest" and "size" where they are known */
} Image;

/* `reference` is oci:DIR[:TAG], docker-archive:FILE[:TAG], or a registry's. Picks this host's platform.
 * `access` must outlive the image. */
int image_open(const char *reference, const RegistryAccess *access, Image *ret, Error *err);
void image_close(Image *image);

/* A hash of the image's settings and of its layers' content. */
Sha256 image_identity(const Image *image);

/* Writes a layer as a plain tar stream. The digests are checked last, so discard the stream if this fails. */
int image_read_layer(const Image *image, size_t index, TarStream out, Error *err);

/* Writes the first layer of an OCI artifact, whose config must have the media type `type`, as a plain tar
 * stream. Discard that if this fails. Unless `digest` is empty, it replaces the tag in `name`. Yields. */
int artifact_read(const char *name, const char *digest, const char *type, const RegistryAccess *access,
                  TarStream out, Error *err);

/* The same for the archive at an https URL. Its `digest` is checked unless it is empty. Yields. */
int archive_url_read(const char *url, const char *digest, const RegistryAccess *access, TarStream out,
                     Error *err);
