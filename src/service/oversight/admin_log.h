/* A tenant's admin log: who changed which key, secret, template, volume, policy or webhook, and who signed
 * in. Its records and its hash chain are those of an audit log. It is read through the feed. */
#pragma once

#include "service/caller.h"

/* Records an act that has just been done, and consumes `fields`. If that fails, the error says that the act
 * stands. It is carried out even if the caller is cancelled. Yields. */
int admin_log_record(const Caller *caller, const char *action, json_t *fields, Error *err);

/* The usual `fields`: {subject: name}. */
json_t *admin_log_subject(const char *subject, const char *name);

/* Gives what service_verify_audit() does. Yields. */
int service_verify_admin_log(const Caller *caller, json_t **ret, Error *err);
