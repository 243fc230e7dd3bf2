#include "node/accounts.h"

#include <search.h>

#include "base/alloc.h"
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

ResourceShare sandbox_share(const Sandbox *sandbox) {
    const VmSize *size = &sandbox->spec.size;
    bool has_vmm =
        sandbox->is_waking || (sandbox->state != SANDBOX_SUSPENDED && sandbox->state != SANDBOX_FAILED);
    return (ResourceShare){
        .promised.of =
            {
                [RESOURCE_SANDBOXES] = 1,
                [RESOURCE_CPUS] = has_vmm ? size->cpus : 0,
                [RESOURCE_MEMORY] = has_vmm ? size->memory : 0,
                /* A suspended sandbox has its save instead of its disk. */
                [RESOURCE_DISK] = MAX(size->disk, sandbox->saves.suspension) + sandbox->saves.checkpoints,
            },
        .suspensions = sandbox->saves.suspension,
        .starting = sandbox->state == SANDBOX_STARTING || sandbox->is_waking,
        .unreadable = sandbox->is_unreadable && !sandbox->remove_requested,
    };
}

static void replace_in(ResourceShare *sum, const ResourceShare *before, const ResourceShare *after) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        sum->promised.of[i] += after->promised.of[i] - before->promised.of[i];
    sum->suspensions += after->suspensions - before->suspensions;
    sum->starting += after->starting - before->starting;
    sum->unreadable += after->unreadable - before->unreadable;
}

/* Each secret has a variable of the same name. */
static void count_secrets(Account *account, const EffectivePolicy *policy, int change) {
    const char *name;
    const json_t *unused;
    json_object_foreach(policy ? policy->env : NULL, name, unused) {
        json_int_t users = json_integer_value(json_object_get(account->secret_users, name)) + change;
        if (users > 0 && secret_is_temporary(name))
            json_object_set_new(account->secret_users, name, json_integer(users));
        else
            json_object_del(account->secret_users, name);
    }
}

static void count_as(Accounts *accounts, Sandbox *sandbox, ResourceShare share, EffectivePolicy *policy) {
    Account *account = account_of(accounts, sandbox->spec.tenant);
    replace_in(&accounts->host, &sandbox->counted, &share);
    replace_in(&account->sandboxes, &sandbox->counted, &share);
    sandbox->counted = share;
    if (policy == sandbox->counted_policy)
        return;
    count_secrets(account, sandbox->counted_policy, -1);
    count_secrets(account, policy, 1);
    effective_policy_unref(sandbox->counted_policy);
    sandbox->counted_policy = effective_policy_ref(policy);
}

void accounts_update(Accounts *accounts, Sandbox *sandbox) {
    if (!sandbox->is_unlisted)
        count_as(accounts, sandbox, sandbox_share(sandbox),
                 sandbox->remove_requested ? NULL : sandbox->spec.policy);
}

void accounts_forget(Accounts *accounts, Sandbox *sandbox) {
    count_as(accounts, sandbox, (ResourceShare){}, NULL);
}
