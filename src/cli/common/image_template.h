/* The templates behind --image. Each image has one in the tenant, which is made when the image is first used.
 *
 * Its name follows from the image's, as in image-python:3.12-HASH. So it is found without asking the
 * registry, and as in Docker, a tag that has moved is followed only by a new pull. For an image on disk the
 * hash is of its content, so a change is seen at once.
 *
 * It is an ordinary template, and holds nothing of the command that made it. Only an admin can make one, as a
 * build pulls and stores for the whole tenant. Any key can use it. Both functions yield. */
#pragma once

#include "cli/common/args.h"

/* Builds it, whether or not it exists. `disk` is a size, or NULL. The caller frees the name. */
int image_template_pull(const char *image, const char *disk, char **name, Error *err);

/* With --image, sets "template" in a create request, and first builds that if it is missing. */
int image_template_from_options(const Args *args, json_t *request, Error *err);
