/* Fetches a dev container's features, with those that they depend on, and puts them in the order of
 * installation. A feature is an OCI artifact, a tar archive at an https URL, or a folder in the checkout. Its
 * archive is only searched for the metadata here, and is unpacked in the guest. */
#pragma once

#include "image/oci/access.h"
#include "template/devcontainer/uploads.h"

typedef struct {
    DevUploads *uploads;
    const RegistryAccess *access;
    const char *folder; /* devcontainer.json's */
    const json_t *lock; /* the "features" of devcontainer-lock.json, which pins their digests; may be NULL */
} FeatureSources;

/* `config` is devcontainer.json. Gives a list of {"id", "upload", "metadata", "options"}, where the options
 * are strings, and include the defaults. Yields. */
int features_resolve(const FeatureSources *sources, const json_t *config, json_t **ret, Error *err);

/* Reads devcontainer-feature.json from a plain tar archive. */
int feature_read_metadata(Str archive, json_t **ret, Error *err);
