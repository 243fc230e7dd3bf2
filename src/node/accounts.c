#include "node/accounts.h"

#include <search.h>

#include "base/alloc.h"
#include "node/node.h"
#include "secret/secret.h"

static int compare_tenants(const void *a, const void *b) {
    return strcmp(((const Account *)a)->tenant, ((const Account *)b)->tenant);
}

Account *account_of(Accounts *accounts, const char *tenant) {
    Account wanted = {};
    STR_COPY(wanted.tenant, str_from(tenant));
    Account **slot = tsearch(&wanted, &accounts->by_tenant, compare_tenants);
    if (!slot)
        abort();
    if (*slot == &wanted) {
        wanted.secret_users = json_object();
        *slot = memcpy(NEW(Account), &wanted, sizeof(wanted));
    }
    return *slot;
}

static void account_free(void *argument) {
    Account *account = argument;
    json_decref(account->secret_users);
    free(account);
}

void accounts_free(Accounts *accounts) {
    tdestroy(TAKE(accounts->by_tenant), account_free);
}

static Share share_of(const Sandbox *sandbox) {
    const VmSize *size = &sandbox->spec.size;
    bool has_vmm =
        sandbox->is_waking || (sandbox->state != SANDBOX_SUSPENDED && sandbox->state != SANDBOX_FAILED);
    return (Share){
        .promised.of =
            {
                [RESOURCE_SANDBOXES] = 1,
                [RESOURCE_CPUS] = has_vmm ? size->cpus : 0,
                [RESOURCE_MEMORY] = has_vmm ? size->memory : 0,
                /* A suspension takes the place of the disk. */
                [RESOURCE_DISK] = MAX(size->disk, sandbox->saves.suspension) + sandbox->saves.checkpoints,
            },
        .suspensions = sandbox->saves.suspension,
        .starting = sandbox->state == SANDBOX_STARTING || sandbox->is_waking,
        .unreadable = sandbox->is_unreadable && !sandbox->remove_requested,
    };
}

static void replace_in(Share *sum, const Share *before, const Share *after) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        sum->promised.of[i] += after->promised.of[i] - before->promised.of[i];
    sum->suspensions += after->suspensions - before->suspensions;
    sum->starting += after->starting - before->starting;
    sum->unreadable += after->unreadable - before->unreadable;
}

/* Each secret has a variable of its name in `env`. */
static void count_secrets(Account *account, json_t *env, int change) {
    const char *name;
    const json_t *unused;
    json_object_foreach(env, name, unused) {
        json_int_t users = json_integer_value(json_object_get(account->secret_users, name)) + change;
        if (users > 0 && secret_is_temporary(name))
            json_object_set_new(account->secret_users, name, json_integer(users));
        else
            json_object_del(account->secret_users, name);
    }
}

static void count_as(Sandbox *sandbox, Share share, json_t *env) {
    Accounts *accounts = &sandbox->node->accounts;
    Account *account = account_of(accounts, sandbox->spec.tenant);
    replace_in(&accounts->host, &sandbox->counted, &share);
    replace_in(&account->sandboxes, &sandbox->counted, &share);
    sandbox->counted = share;
    if (env == sandbox->counted_env)
        return;
    count_secrets(account, sandbox->counted_env, -1);
    count_secrets(account, env, 1);
    json_decref(sandbox->counted_env);
    sandbox->counted_env = json_incref(env);
}

void accounts_update(Sandbox *sandbox) {
    if (sandbox->is_unlisted) /* it has left the fleet */
        return;
    count_as(sandbox, share_of(sandbox),
             sandbox->remove_requested ? NULL : json_object_get(spec_terms(&sandbox->spec), "env"));
}

void accounts_forget(Sandbox *sandbox) {
    count_as(sandbox, (Share){}, NULL);
}
