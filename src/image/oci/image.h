/* Container images, as the OCI image specification and Docker's formats have them. Layers pass through here
 * only to be checked and decompressed: what they hold is read inside a guest. */
#pragma once

#include "archive/tar.h"
#include "base/json.h"
#include "image/oci/registry.h"

/* Followed by the digits of its diff_id, it is a layer's key in the build cache. */
#define LAYER_KEY_PREFIX "layer-"

typedef struct {
    ImageStore *store;
    json_t *config; /* its "config": Env, User and WorkingDir */
    json_t *layers; /* [{"name" in the store, "diff_id"}], with "digest" and "size" where they are known */
} Image;

/* `reference` is oci:DIR[:TAG], docker-archive:FILE[:TAG], or a registry's. Picks this host's platform. */
int image_open(const char *reference, const RegistryAccess *access, Image *ret, Error *err);
int image_open_in_registry(const char *reference, const RegistryAccess *access, Image *ret, Error *err);
void image_close(Image *image);

/* As a plain tar stream. It fails before its end unless both digests are right. */
int image_read_layer(const Image *image, size_t index, TarStream out, Error *err);

/* The same for an archive on this host, plain, gzip or zstd. */
int archive_file_read(const char *path, TarStream out, Error *err);

/* Returns 1 if that would give a tar stream. */
int archive_file_check(const char *path, Error *err);
