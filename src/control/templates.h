/* The fleet's templates in the database. A template's row is {"owner", "name", "tag", "digest", "settings"}.
 * Every call that takes an Error yields. */
#pragma once

#include "control/node_call.h"
#include "image/template.h"

/* `reference` is as for template_open(). A stock template that a node is about to offer is waited for. */
int templates_find(Service *service, const char *tenant, const char *reference, json_t **row, Error *err);
int templates_list_names(Service *service, const char *tenant, Strv *names, Error *err);

/* Enough of a Template to describe it. It borrows from the row, so it must not be closed. */
Template template_of_row(const json_t *row);

/* Lets the node fetch that template for the call. */
void node_call_add_template(NodeCall *call, const json_t *row);

/* The "settings" and "files" of the template that {"owner", "name", "tag"} names. */
int templates_read(Service *service, const json_t *which, PeerMessage *ret, Error *err);

/* Stores one from the "settings" and "files" that a node has sent. A stock template replaces none. */
int templates_put(Service *service, const char *owner, const TemplateName *name, PeerMessage *made,
                  Error *err);

/* The `commit` of a call that makes the tenant's template in its argument "name". */
int templates_commit(NodeCall *call, PeerMessage *made, Error *err);
