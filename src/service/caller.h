/* Who is asking, and what they may see. */
#pragma once

#include "http/head.h"
#include "node/node.h"

typedef enum {
    ROLE_NOBODY = 1 << 0,
    ROLE_AGENT = 1 << 1,
    ROLE_APPROVER = 1 << 2,
    ROLE_ADMIN = 1 << 3,
    ROLE_OPERATOR = 1 << 4,

    /* Who may use a route. */
    MAY_OPERATE = ROLE_OPERATOR,
    MAY_MANAGE = MAY_OPERATE | ROLE_ADMIN,
    MAY_APPROVE = MAY_MANAGE | ROLE_APPROVER,
    MAY_USE = MAY_MANAGE | ROLE_AGENT,
    MAY_READ = MAY_USE | ROLE_APPROVER,
    MAY_ANYONE = MAY_READ | ROLE_NOBODY,
} Role;

const char *role_name(Role role);

/* Of the roles that a key can have. */
int role_parse(const char *name, Role *ret, Error *err);

typedef struct {
    Role role;
    char tenant[TENANT_MAX + 1];
    bool sees_all_tenants; /* in lists of keys, events and figures */
    json_t *key;           /* its row, if a key was given */
} Caller;

/* `role` is what the connection itself vouches for. A key in the request takes its place. */
int caller_identify(const Node *node, Role role, const HttpHead *request, Caller *ret, Error *err);
void caller_free(Caller *caller);

/* `thing` is a sandbox's spec, or an event: whatever has its "tenant" and "key". */
bool caller_sees(const Caller *caller, const json_t *thing);
bool caller_oversees(const Caller *caller, const json_t *thing);

/* As caller_sees(), and quicker, where the tenant is at hand. */
bool caller_sees_of_tenant(const Caller *caller, const char *tenant, const json_t *thing);

/* The policy that an agent is held to, or NULL for anyone else. */
json_t *caller_key_policy(const Caller *caller);
bool caller_may_use_secret(const Caller *caller, const char *name);

/* For the audit log: the key's name, or else the role. */
const char *caller_name(const Caller *caller);
