#include "node/admission.h"

#include <inttypes.h>

#include "base/fs.h"
#include "base/home.h"
#include "launcher/cgroup_layout.h"
#include "store/disk_usage.h"
#include "store/space.h"

/* Kept free for the sandboxes that are running. */
#define MEMORY_RESERVE (256 * MIB)

/* What a sandbox that is still starting is about to take. */
#define STARTING_COST (64 * MIB)

enum {
    /* Guests use a small part of what they are promised, and share the rest with their template. */
    DEFAULT_OVERCOMMIT = 4,

    /* They wait for a model most of the time. This applies only under a cgroup's CPU limit. */
    DEFAULT_CPU_OVERCOMMIT = 16,
};

static int check_allowance(const ResourceLimits *limit, ResourceLimits used, ResourceLimits wanted, int code,
                           const char *what, Error *err) {
    for (Resource i = 0; i < RESOURCE_COUNT; i++) {
        bool in_bytes = i == RESOURCE_MEMORY || i == RESOURCE_DISK, could_fit = wanted.of[i] <= limit->of[i];
        if (wanted.of[i] > 0 && used.of[i] + wanted.of[i] > limit->of[i])
            return fail(err, could_fit ? code : ERR_LIMIT_REACHED, "%s (%s: %" PRIu64 "%s); %s", what,
                        resource_names[i], limit->of[i] / (in_bytes ? MIB : 1), in_bytes ? "M" : "",
                        !could_fit ? "ask for less"
                        : i == RESOURCE_DISK && code == ERR_QUOTA_EXCEEDED
                            ? "remove a sandbox or a volume, or try again later"
                            : "remove a sandbox, or try again later");
    }
    return 0;
}

void admission_measure(Node *node, const char *tenant, usec_t max_age) {
    Account *account = account_of(&node->accounts, tenant);
    usec_t now = clock_now();
    if (config_quota(node->config, tenant).of[RESOURCE_DISK] == UNLIMITED ||
        (account->measured && now - account->measured < max_age))
        return;
    TenantDiskUsage space;
    if (disk_usage_of_tenant(tenant, &space) < 0 || now < account->measured)
        return;
    account->templates = space.templates;
    account->cache = space.cache;
    account->measured = now;
}

static ResourceLimits used_by(const Account *account) {
    ResourceLimits used = account->sandboxes.promised;
    used.of[RESOURCE_DISK] += account->templates + account->cache + account->logs + account->volumes;
    return used;
}

uint64_t admission_disk_left(Node *node, const char *tenant) {
    uint64_t quota = config_quota(node->config, tenant).of[RESOURCE_DISK],
             used = used_by(account_of(&node->accounts, tenant)).of[RESOURCE_DISK];
    return quota == UNLIMITED ? UNLIMITED : quota - MIN(quota, used);
}

static uint64_t mib_rounded_up(uint64_t bytes) {
    return (bytes + MIB - 1) / MIB;
}

int quota_check(ResourceLimits quota, ResourceLimits used, uint64_t logs, uint64_t cache,
                ResourceLimits wanted, Error *err) {
    int r = check_allowance(&quota, used, wanted, ERR_QUOTA_EXCEEDED, "that would exceed the tenant's quota",
                            err);

    /* If it would fit without the logs and the cache, removing a sandbox is the wrong advice. */
    used.of[RESOURCE_DISK] -= logs + cache;
    if (r < 0 && check_allowance(&quota, used, wanted, ERR_QUOTA_EXCEEDED, "", NULL) == 0)
        return fail(err, r,
                    "that would exceed the tenant's quota (disk: %" PRIu64 "M), of which its audit logs take "
                    "%" PRIu64 "M and its build cache %" PRIu64 "M; %s",
                    quota.of[RESOURCE_DISK] / MIB, mib_rounded_up(logs), mib_rounded_up(cache),
                    cache > logs ? "run `airlock template prune`, or have the quota raised"
                                 : "have the quota raised, or audit_retention shortened");
    return r;
}

static int check_tenant(Node *node, const char *tenant, ResourceLimits wanted, Error *err) {
    const Account *account = account_of(&node->accounts, tenant);
    return quota_check(config_quota(node->config, tenant), used_by(account), account->logs, account->cache,
                       wanted, err);
}

int quota_refuse_suspensions(Error *err) {
    return fail(err, ERR_QUOTA_EXCEEDED,
                "the tenant's suspended sandboxes exceed its disk quota; remove one");
}

/* A suspend is never refused for its size, so saves can outgrow the quota. The tenant then cannot resume. */
static int check_suspensions(const Sandbox *sandbox, Error *err) {
    Node *node = sandbox->node;
    const char *tenant = sandbox->spec.tenant;
    uint64_t others =
        account_of(&node->accounts, tenant)->sandboxes.suspensions - sandbox->counted.suspensions;
    return others > config_quota(node->config, tenant).of[RESOURCE_DISK] ? quota_refuse_suspensions(err) : 0;
}

HostRoom admission_room(const Node *node) {
    _buf_ Buf memory = {};
    read_file(AT_FDCWD, "/proc/meminfo", 64 * KIB, &memory);
    const CgroupLayout layout = cgroup_layout();
    const CgroupRoom limits = cgroup_room(&layout);
    HostRoom room = {
        node->config->capacity,
        .total_memory = MIN(limits.memory, str_number_after(buf_str(&memory), STR("MemTotal:")) * KIB),
        .available_memory =
            MIN(limits.available_memory, str_number_after(buf_str(&memory), STR("MemAvailable:")) * KIB),
    };
    uint64_t *capacity = room.capacity.of;
    if (capacity[RESOURCE_MEMORY] == UNLIMITED)
        capacity[RESOURCE_MEMORY] = DEFAULT_OVERCOMMIT * room.total_memory;
    if (capacity[RESOURCE_CPUS] == UNLIMITED && limits.cpu_percent != UINT64_MAX)
        capacity[RESOURCE_CPUS] = MAX(DEFAULT_CPU_OVERCOMMIT * limits.cpu_percent / 100, 1);
    return room;
}

static int check_host(const Node *node, const VmSize *size, ResourceLimits wanted, Error *err) {
    const ResourceShare *host = &node->accounts.host;
    const HostRoom room = admission_room(node);
    TRY(check_allowance(&room.capacity, host->promised, wanted, ERR_HOST_FULL, "the host is at its capacity",
                        err));

    uint64_t needed = size->memory + MEMORY_RESERVE + host->starting * STARTING_COST,
             available = room.available_memory;
    if (available < needed)
        return fail(err, ERR_HOST_FULL,
                    "the host has only %" PRIu64 " MiB of memory free; ask for less, or try again later",
                    available / MIB);
    if (store_free_space(&available) == 0 && available < DISK_RESERVE)
        return fail_code(err, -ENOSPC, "only %" PRIu64 " MiB are left for %s", available / MIB, home_path());
    return 0;
}

static ResourceLimits share_of_vmm(const VmSize *size) {
    return (ResourceLimits){{[RESOURCE_CPUS] = size->cpus, [RESOURCE_MEMORY] = size->memory}};
}

static void add_new(ResourceLimits *sum, const VmSize *size, size_t count) {
    sum->of[RESOURCE_SANDBOXES] += count;
    sum->of[RESOURCE_CPUS] += count * size->cpus;
    sum->of[RESOURCE_MEMORY] += count * size->memory;
    sum->of[RESOURCE_DISK] += count * size->disk;
}

int admission_check(Node *node, const SandboxSpec *spec, size_t count, Error *err) {
    ResourceLimits wanted = {};
    add_new(&wanted, &spec->size, count);
    admission_measure(node, spec->tenant, 0);
    TRY(check_tenant(node, spec->tenant, wanted, err));
    return check_host(node, &spec->size, wanted, err);
}

int admission_to_wake(Sandbox *sandbox, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    if (!sandbox_is_live(sandbox)) {
        TRY(check_tenant(sandbox->node, spec->tenant, share_of_vmm(&spec->size), err));
        TRY(check_suspensions(sandbox, err));
        TRY(check_host(sandbox->node, &spec->size, share_of_vmm(&spec->size), err));
    }
    sandbox->is_waking = true;
    accounts_update(&sandbox->node->accounts, sandbox);
    return 0;
}

bool admission_for_spares(const Node *node, const VmSize *size, size_t more) {
    ResourceLimits wanted = {};
    add_new(&wanted, size, more);
    const Sandbox *spare;
    TAILQ_FOREACH(spare, &node->spares, link)
        add_new(&wanted, &spare->spec.size, 1);
    /* Adding a spare needs more room than keeping one, so that none is added only to be removed again. */
    VmSize headroom = {.memory = size->memory + more * MEMORY_RESERVE};
    return check_host(node, &headroom, wanted, NULL) == 0;
}

int admission_for_volume(Node *node, const char *tenant, uint64_t size, Error *err) {
    admission_measure(node, tenant, 0);
    return check_tenant(node, tenant, (ResourceLimits){{[RESOURCE_DISK] = size}}, err);
}

int admission_to_store(Node *node, const char *tenant, Error *err) {
    return admission_for_volume(node, tenant, 1, err);
}
