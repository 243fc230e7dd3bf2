/* Who is asking, and what their role allows. Every call to the service takes a Caller. */
#pragma once

#include "base/json.h"
#include "service/service.h"

enum {
    SANDBOX_ID_SIZE = 13, /* with the terminator, as is the next */
    KEY_ID_SIZE = 16,
};

typedef enum {
    ROLE_NOBODY = 1 << 0,
    ROLE_AGENT = 1 << 1,
    ROLE_APPROVER = 1 << 2,
    ROLE_ADMIN = 1 << 3,
    ROLE_OPERATOR = 1 << 4,

    /* The sets of roles that an operation can require. */
    MAY_OPERATE = ROLE_OPERATOR,
    MAY_MANAGE = MAY_OPERATE | ROLE_ADMIN,
    MAY_APPROVE = MAY_MANAGE | ROLE_APPROVER,
    MAY_USE = MAY_MANAGE | ROLE_AGENT,
    MAY_READ = MAY_USE | ROLE_APPROVER,
    MAY_ANYONE = MAY_READ | ROLE_NOBODY,
} Role;

const char *role_name(Role role);

/* Accepts only the roles that a key can have. Does not yield. */
int role_parse(const char *name, Role *ret, Error *err);

typedef struct {
    Service *service;
    Role role;
    char tenant[TENANT_MAX + 1];
    bool sees_all_tenants; /* in lists of keys, in events and in metrics */
    json_t *key;           /* the API key's stored row, or NULL if none was given */

    /* For a caller who showed a sandbox's token in place of a key; see tokens.h. Its role is ROLE_NOBODY. */
    struct {
        char sandbox[SANDBOX_ID_SIZE];
        char holder[KEY_ID_SIZE]; /* the id of the key that the token was issued to, or else the sandbox's */
        bool runs_commands;       /* otherwise it may only connect to ports */
    } token;

    /* On a node of a fleet, a caller has either come to the node's own socket, where it may only read and
     * operate, or is a control server's. That server then gives the descriptions of the secrets that the
     * request names. */
    bool is_on_node;
    struct Ticket *ticket;
    const json_t *secrets;
} Caller;

typedef struct {
    Role role;  /* that the connection itself proves */
    Str key;    /* an API key, which takes the place of `role`; `ptr` is NULL if there is none */
    Str tenant; /* to act for; `ptr` is NULL if none is named */
} Credentials;

/* `*ret` must be freed even after a failure, when it holds as much as was established. */
int service_authenticate(Service *service, const Credentials *credentials, Caller *ret, Error *err);

Caller caller_copy(const Caller *caller);
void caller_free(Caller *caller);
#define _caller_ _cleanup_(caller_free)

/* Fails unless the caller has one of `roles`. Every operation checks this itself; an API also calls it first,
 * to refuse a request before reading its body. `cure` replaces the usual advice, and may be NULL. Does not
 * yield. */
int caller_require(const Caller *caller, Role roles, const char *cure, Error *err);

/* For a Caller that has been kept. The first compares the key's expiry with the clock. The second looks the
 * key up again, so it also notices a removal, and yields. */
bool caller_has_expired(const Caller *caller);
bool caller_is_still_valid(const Caller *caller);

/* A caller sees what belongs to its tenant, and an agent only what its own key created. */
bool caller_sees(const Caller *caller, const char *tenant, const char *key_id);

/* The same, except that the operator, when naming no tenant, sees everything. */
bool caller_monitors(const Caller *caller, const char *tenant, const char *key_id);

/* Empty if the caller has no key. */
const char *caller_key_id(const Caller *caller);

/* For the audit log: the person who has signed in, or the key's name, or else the role. */
const char *caller_name(const Caller *caller);

/* The same as "by", and the key's id as "by_key". For a token, it finds the key that it was issued to.
 * Yields. */
json_t *caller_describe(const Caller *caller);

/* A new reference to the policy that limits an agent, or NULL for any other role. */
json_t *caller_key_policy(const Caller *caller);
bool caller_may_use_secret(const Caller *caller, const char *name);

/* Fails with -EACCES for an agent whose key's policy does not allow that use of the volume. Does not yield.
 */
int caller_require_volume(const Caller *caller, const char *name, bool writes, Error *err);

/* How a control server tells a node whom a request is for. */
json_t *caller_to_json(const Caller *caller);
Caller caller_from_json(Service *service, const json_t *json);
