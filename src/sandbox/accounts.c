#include "sandbox/accounts.h"

#include <search.h>

#include "base/alloc.h"
#include "sandbox/fleet.h"

static int compare_tenants(const void *a, const void *b) {
    return strcmp(((const Account *)a)->tenant, ((const Account *)b)->tenant);
}

Account *account_of(Accounts *accounts, const char *tenant) {
    Account wanted = {};
    STR_COPY(wanted.tenant, str_from(tenant));
    Account **slot = tsearch(&wanted, &accounts->by_tenant, compare_tenants);
    if (!slot)
        abort();
    if (*slot == &wanted)
        *slot = memcpy(NEW(Account), &wanted, sizeof(wanted));
    return *slot;
}

void accounts_free(Accounts *accounts) {
    tdestroy(TAKE(accounts->by_tenant), free);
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
    };
}

static void replace_in(Share *sum, const Share *before, const Share *after) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        sum->promised.of[i] += after->promised.of[i] - before->promised.of[i];
    sum->suspensions += after->suspensions - before->suspensions;
    sum->starting += after->starting - before->starting;
}

static void count_as(Sandbox *sandbox, Share share) {
    Accounts *accounts = &sandbox->fleet->accounts;
    replace_in(&accounts->host, &sandbox->counted, &share);
    replace_in(&account_of(accounts, sandbox->spec.tenant)->sandboxes, &sandbox->counted, &share);
    sandbox->counted = share;
}

void accounts_update(Sandbox *sandbox) {
    count_as(sandbox, share_of(sandbox));
}

void accounts_forget(Sandbox *sandbox) {
    count_as(sandbox, (Share){});
}
