/* Quotas, names and volumes' writers, for the whole fleet. The database decides, and this words its refusals.
 */
#pragma once

#include "control/node_call.h"

/* Adds the sandbox that a node is about to start for `call`. `view` is as in member/view.h. Yields. */
int admission_admit(NodeCall *call, json_t *view, Error *err);

/* Both are for check_quota() in the schema. */
json_t *quota_to_json(const Service *service, const char *tenant);
json_t *resources_to_json(ResourceLimits resources);

/* The refusal, for what that function has returned. */
int quota_refuse(const Service *service, const char *tenant, const json_t *used, ResourceLimits wanted,
                 Error *err);

/* For a save or a template, whose size is not known beforehand. Yields. */
int quota_check_disk(Service *service, const char *tenant, Error *err);
