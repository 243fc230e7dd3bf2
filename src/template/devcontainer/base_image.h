/* What a dev container starts from: an image, a Dockerfile, or a Compose file's service. Everything yields.
 */
#pragma once

#include "template/devcontainer/project.h"
#include "template/dockerfile/compile.h"

/* Describes it as compose_read_service() does, whichever of the three it is. `config` is devcontainer.json,
 * with its variables replaced, and `folder` holds that file. */
int base_image_describe(Project *checkout, const char *folder, const json_t *config, const json_t *given,
                        json_t **ret, Error *err);

/* Codespaces has a default for a devcontainer.json that names none of the three, and ours is the template
 * `base`. Returns its description, or NULL if `written` names one. */
json_t *base_image_default(const Project *checkout, const json_t *written);

/* As compile_dockerfile(). Also gives the list of settings in the image's label devcontainer.metadata. */
int base_image_compile(const Project *checkout, const json_t *service, const CompileOptions *options,
                       json_t *definition, json_t **metadata, Error *err);
