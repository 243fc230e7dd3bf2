/* Templates and their builds. A template's id is its name. docs/e2b-templates.md says where it differs. */
#pragma once

#include "api/request.h"
#include "image/template.h"

int e2b_announce_build(Request *request, Error *err);
int e2b_offer_upload(Request *request, Error *err);
int e2b_take_upload(Request *request, Error *err);
int e2b_start_build(Request *request, Error *err);
int e2b_get_build_status(Request *request, Error *err);

int e2b_list_templates(Request *request, Error *err);
int e2b_get_template(Request *request, Error *err);
int e2b_publish_template(Request *request, Error *err);
int e2b_remove_template(Request *request, Error *err);
int e2b_list_tags(Request *request, Error *err);
int e2b_assign_tags(Request *request, Error *err);
int e2b_remove_tags(Request *request, Error *err);

/* Adds to `ours` the body's "tags", once each has been found fit for the template `name`. */
int e2b_take_tags(const Request *request, const char *name, json_t *ours, Error *err);
json_t *e2b_describe_tags(const json_t *ours);
