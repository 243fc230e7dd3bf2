#include "sandbox/admission.h"

#include <inttypes.h>

#include "base/fs.h"
#include "base/home.h"

/* Kept free for the sandboxes that are running. */
#define DISK_RESERVE (128 * MIB)
#define MEMORY_RESERVE (256 * MIB)

/* What a sandbox that is still starting is about to take. */
#define STARTING_COST (64 * MIB)

/* Guests use a small part of what they are promised, and share the rest with their template. */
enum {
    DEFAULT_OVERCOMMIT = 4
};

static void add_share(Allowance *sum, const VmSize *size) {
    sum->of[RESOURCE_SANDBOXES]++;
    sum->of[RESOURCE_CPUS] += size->cpus;
    sum->of[RESOURCE_MEMORY] += size->memory;
    sum->of[RESOURCE_DISK] += size->disk;
}

/* With no `tenant`, of the whole host. A failed sandbox still has its disk. */
static Allowance in_use(const Fleet *fleet, const char *tenant) {
    Allowance sum = {};
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link)
        if (!tenant || streq(sandbox->spec.tenant, tenant))
            add_share(&sum, sandbox->state == SANDBOX_FAILED ? &(VmSize){.disk = sandbox->spec.size.disk}
                                                             : &sandbox->spec.size);
    return sum;
}

static int check_allowance(const Allowance *limit, Allowance used, const VmSize *size, int code,
                           const char *what, Error *err) {
    Allowance wanted = {};
    add_share(&wanted, size);
    for (Resource i = 0; i < RESOURCE_COUNT; i++) {
        bool in_bytes = i == RESOURCE_MEMORY || i == RESOURCE_DISK, ever = wanted.of[i] <= limit->of[i];
        if (used.of[i] + wanted.of[i] > limit->of[i])
            return fail(err, ever ? code : -ERANGE, "%s (%s: %" PRIu64 "%s); %s", what, resource_names[i],
                        limit->of[i] / (in_bytes ? MIB : 1), in_bytes ? "M" : "",
                        ever ? "remove a sandbox, or try again later" : "ask for a smaller sandbox");
    }
    return 0;
}

static int check_host(const Fleet *fleet, const VmSize *size, Error *err) {
    _buf_ Buf memory = {};
    read_file(AT_FDCWD, "/proc/meminfo", 64 * KIB, &memory);
    Allowance capacity = fleet->config->capacity;
    if (capacity.of[RESOURCE_MEMORY] == UNLIMITED)
        capacity.of[RESOURCE_MEMORY] =
            DEFAULT_OVERCOMMIT * str_number_after(buf_str(&memory), STR("MemTotal:")) * KIB;
    TRY(check_allowance(&capacity, in_use(fleet, NULL), size, -ENOMEM, "the host is at its capacity", err));

    uint64_t needed = size->memory + MEMORY_RESERVE,
             available = str_number_after(buf_str(&memory), STR("MemAvailable:")) * KIB;
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &fleet->sandboxes, link)
        needed += sandbox->state == SANDBOX_STARTING ? STARTING_COST : 0;
    if (available < needed)
        return fail(err, -ENOMEM,
                    "the host has only %" PRIu64 " MiB of memory free; ask for less, or try again later",
                    available / MIB);
    if (free_space(HOME_STATE, &available) == 0 && available < DISK_RESERVE)
        return fail_code(err, -ENOSPC, "only %" PRIu64 " MiB are left for %s", available / MIB, home_path());
    return 0;
}

int admission_check(const Fleet *fleet, const SandboxSpec *spec, Error *err) {
    Allowance quota = config_quota(fleet->config, spec->tenant);
    TRY(check_allowance(&quota, in_use(fleet, spec->tenant), &spec->size, -EDQUOT,
                        "that would exceed the tenant's quota", err));
    return check_host(fleet, &spec->size, err);
}
