/* Pulls from a container registry, as the OCI distribution specification describes. It signs in as Docker's
 * token specification describes, and resumes a blob whose download breaks off. */
#pragma once

#include "image/oci/access.h"
#include "image/oci/image_store.h"
#include "image/oci/reference.h"

/* Connects only when something is opened. `access` must outlive the store. */
ImageStore *registry_new(const ImageReference *reference, const RegistryAccess *access);

/* Appends the value of a parameter of a WWW-Authenticate field (RFC 9110 §11.2). */
bool challenge_get(Str challenge, Str name, Buf *out);
