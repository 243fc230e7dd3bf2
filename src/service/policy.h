/* A sandbox's network policy, and the requests that it holds for approval. See service.h for the rules that
 * all calls follow. */
#pragma once

#include "service/caller.h"

int service_get_policy(const Caller *caller, const char *id, json_t **ret, Error *err);

/* Each returns once the change is in force, and gives {"policy", "warnings"}. An agent stays within its key's
 * policy. An admin's new policy lifts that limit unless it `keeps_limits`, and an admin's rule is added to
 * the limit too. */
int service_set_policy(const Caller *caller, const char *id, json_t *policy, bool keeps_limits, json_t **ret,
                       Error *err);
int service_allow_rule(const Caller *caller, const char *id, json_t *rule, json_t **ret, Error *err);

/* Those that are waiting in one sandbox, or with no `id` in all that the caller sees. */
int service_list_approvals(const Caller *caller, const char *id, json_t **ret, Error *err);

typedef struct {
    bool approves;
    bool for_task; /* for that method, host and path from now on, and not just this once */
} ApprovalDecision;

int service_decide_approval(const Caller *caller, const char *approval, ApprovalDecision decision,
                            Error *err);

/* Ends an answer for the task, by the id of the request that it answered. */
int service_withdraw_answer(const Caller *caller, const char *id, const char *approval, Error *err);
