/* E2B's routes for templates, their tags, and snapshots. docs/guides/e2b-templates.md says where they differ.
 * Every handler yields.
 *
 * In Airlock each tag is a template of its own. At E2B a template is all the tags of one name, and that name
 * serves as its id. A snapshot is a template that was saved from a sandbox, and is removed like any other. */
#pragma once

#include "api/request.h"

int e2b_list_templates(Request *request, Error *err);
int e2b_get_template(Request *request, Error *err);
int e2b_publish_template(Request *request, Error *err);
int e2b_remove_template(Request *request, Error *err);

int e2b_list_tags(Request *request, Error *err);
int e2b_assign_tags(Request *request, Error *err);
int e2b_remove_tags(Request *request, Error *err);

int e2b_create_snapshot(Request *request, Error *err);
int e2b_list_snapshots(Request *request, Error *err);

/* Checks that the template `name` can have each of the body's "tags", and appends Airlock's spelling of them
 * to `ours`. Does not yield. */
int e2b_parse_tags(const Request *request, const char *name, json_t *ours, Error *err);

/* A new array with E2B's spelling of those tags. */
json_t *e2b_describe_tags(const json_t *ours);

/* Clients require a build's id to be a UUID. */
typedef struct {
    char text[37];
} Uuid;

/* From the first 32 digits. */
Uuid uuid_from_hex(const char *hex);
