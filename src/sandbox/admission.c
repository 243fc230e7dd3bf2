#include "sandbox/admission.h"

#include <inttypes.h>

#include "base/fs.h"
#include "base/home.h"
#include "store/space.h"

/* Kept free for the sandboxes that are running. */

#define MEMORY_RESERVE (256 * MIB)

/* What a sandbox that is still starting is about to take. */
#define STARTING_COST (64 * MIB)

/* Guests use a small part of what they are promised, and share the rest with their template. */
enum {
    DEFAULT_OVERCOMMIT = 4
};

static void add(Allowance *sum, Allowance more) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        sum->of[i] += more.of[i];
}

static Allowance share_at_rest(const VmSize *size) {
    return (Allowance){{[RESOURCE_SANDBOXES] = 1, [RESOURCE_DISK] = size->disk}};
}

static Allowance share_of_vmm(const VmSize *size) {
    return (Allowance){{[RESOURCE_CPUS] = size->cpus, [RESOURCE_MEMORY] = size->memory}};
}

/* A suspension takes the place of the disk. */
static uint64_t beyond_its_disk(const Sandbox *sandbox) {
    return sandbox->saves.suspension - MIN(sandbox->saves.suspension, sandbox->spec.size.disk);
}

/* With no `tenant`, of the whole host. */
static Allowance in_use(const Fleet *fleet, const char *tenant) {
    Allowance sum = {};
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link) {
        if (tenant && !streq(sandbox->spec.tenant, tenant))
            continue;
        add(&sum, share_at_rest(&sandbox->spec.size));
        sum.of[RESOURCE_DISK] += sandbox->saves.checkpoints + beyond_its_disk(sandbox);
        if (sandbox->is_waking || (sandbox->state != SANDBOX_SUSPENDED && sandbox->state != SANDBOX_FAILED))
            add(&sum, share_of_vmm(&sandbox->spec.size));
    }
    return sum;
}

static int check_allowance(const Allowance *limit, Allowance used, Allowance wanted, int code,
                           const char *what, Error *err) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++) {
        bool in_bytes = i == RESOURCE_MEMORY || i == RESOURCE_DISK, ever = wanted.of[i] <= limit->of[i];
        if (wanted.of[i] > 0 && used.of[i] + wanted.of[i] > limit->of[i])
            return fail(err, ever ? code : -ERANGE, "%s (%s: %" PRIu64 "%s); %s", what, resource_names[i],
                        limit->of[i] / (in_bytes ? MIB : 1), in_bytes ? "M" : "",
                        ever ? "remove a sandbox, or try again later" : "ask for less");
    }
    return 0;
}

static Allowance tenant_uses(const Fleet *fleet, const char *tenant) {
    Allowance used = in_use(fleet, tenant);
    json_auto_t *counted = json_object();
    if (config_quota(fleet->config, tenant).of[RESOURCE_DISK] != UNLIMITED)
        used.of[RESOURCE_DISK] += space_of(folder_at(HOME_TENANT_TEMPLATES "/%s", tenant).path, counted);
    return used;
}

static int check_tenant(const Fleet *fleet, const char *tenant, Allowance wanted, Error *err) {
    Allowance quota = config_quota(fleet->config, tenant);
    return check_allowance(&quota, tenant_uses(fleet, tenant), wanted, -EDQUOT,
                           "that would exceed the tenant's quota", err);
}

/* No suspension is refused for its size, so a tenant whose others have outgrown its quota wakes no more. */
static int check_suspensions(const Sandbox *sandbox, Error *err) {
    uint64_t others = 0, quota = config_quota(sandbox->fleet->config, sandbox->spec.tenant).of[RESOURCE_DISK];
    const Sandbox *other;
    TAILQ_FOREACH(other, &sandbox->fleet->sandboxes, link)
        if (other != sandbox && streq(other->spec.tenant, sandbox->spec.tenant))
            others += other->saves.suspension;
    return others > quota
               ? fail(err, -EDQUOT, "the tenant's suspended sandboxes exceed its disk quota; remove one")
               : 0;
}

static int check_host(const Fleet *fleet, const VmSize *size, Allowance wanted, Error *err) {
    _buf_ Buf memory = {};
    read_file(AT_FDCWD, "/proc/meminfo", 64 * KIB, &memory);
    Allowance capacity = fleet->config->capacity;
    if (capacity.of[RESOURCE_MEMORY] == UNLIMITED)
        capacity.of[RESOURCE_MEMORY] =
            DEFAULT_OVERCOMMIT * str_number_after(buf_str(&memory), STR("MemTotal:")) * KIB;
    TRY(check_allowance(&capacity, in_use(fleet, NULL), wanted, -ENOMEM, "the host is at its capacity", err));

    uint64_t needed = size->memory + MEMORY_RESERVE,
             available = str_number_after(buf_str(&memory), STR("MemAvailable:")) * KIB;
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link)
        needed += sandbox->state == SANDBOX_STARTING || sandbox->is_waking ? STARTING_COST : 0;
    if (available < needed)
        return fail(err, -ENOMEM,
                    "the host has only %" PRIu64 " MiB of memory free; ask for less, or try again later",
                    available / MIB);
    if (free_space(HOME_STATE, &available) == 0 && available < DISK_RESERVE)
        return fail_code(err, -ENOSPC, "only %" PRIu64 " MiB are left for %s", available / MIB, home_path());
    return 0;
}

static Allowance share_of_new(const VmSize *size, size_t count) {
    Allowance share = {};
    while (count-- > 0) {
        add(&share, share_at_rest(size));
        add(&share, share_of_vmm(size));
    }
    return share;
}

int admission_check(const Fleet *fleet, const SandboxSpec *spec, size_t count, Error *err) {
    Allowance wanted = share_of_new(&spec->size, count);
    TRY(check_tenant(fleet, spec->tenant, wanted, err));
    return check_host(fleet, &spec->size, wanted, err);
}

int admission_to_wake(Sandbox *sandbox, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    if (!sandbox_is_live(sandbox)) {
        TRY(check_tenant(sandbox->fleet, spec->tenant, share_of_vmm(&spec->size), err));
        TRY(check_suspensions(sandbox, err));
        TRY(check_host(sandbox->fleet, &spec->size, share_of_vmm(&spec->size), err));
    }
    sandbox->is_waking = true;
    return 0;
}

bool admission_for_spares(const Fleet *fleet, const VmSize *size, size_t more) {
    Allowance wanted = share_of_new(size, more);
    const Sandbox *spare;
    TAILQ_FOREACH(spare, &fleet->spares, link)
        add(&wanted, share_of_new(&spare->spec.size, 1));
    /* More than one spare takes, so that none is added only to be removed. */
    VmSize headroom = {.memory = size->memory + more * MEMORY_RESERVE};
    return check_host(fleet, &headroom, wanted, NULL) == 0;
}

int admission_to_store(const Fleet *fleet, const char *tenant, Error *err) {
    return check_tenant(fleet, tenant, (Allowance){{[RESOURCE_DISK] = 1}}, err);
}
