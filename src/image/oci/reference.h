/* The names of images in registries, read as Docker reads them. Nothing here does I/O. */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* Where Docker Hub answers the registry API. */
#define DOCKER_HUB_API "registry-1.docker.io"

typedef struct {
    char authority[264], repository[256];
    char version[136]; /* the digest if there is one, or else the tag */
    bool is_plain;     /* the registry is reached without TLS */
} ImageReference;

/* `text` is [[http://]HOST[:PORT]/]NAME[:TAG][@DIGEST]. With no host, or with docker.io, it means Docker Hub.
 * If `mirror` is not NULL, that serves those images instead; it is [http://]HOST[:PORT][/PATH]. */
int image_reference_parse(const char *text, const char *mirror, ImageReference *ret, Error *err);

/* The same image, spelled out so that it needs no default and no mirror. The caller frees it. */
char *image_reference_format(const ImageReference *reference);

/* Whether `text` begins with a registry's host. */
bool image_reference_has_host(const char *text);

/* Whether it is oci:DIR or docker-archive:FILE, and so no registry's. */
bool image_is_on_disk(const char *text);

/* Whether this is one of Docker Hub's three host names. */
bool is_docker_hub(Str authority);
