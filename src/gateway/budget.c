#include "gateway/budget.h"

#include <inttypes.h>
#include <sys/mman.h>

int budget_open(Gateway *gateway, int fd, Error *err) {
    BudgetUsage *spent = mmap(NULL, sizeof(BudgetUsage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (spent == MAP_FAILED)
        return fail_errno(err, "cannot count what the sandbox sends");
    if (gateway->spent)
        munmap(gateway->spent, sizeof(BudgetUsage));
    gateway->spent = spent;
    return 0;
}

static int check(const Gateway *gateway, BudgetItem item, uint64_t spent, uint64_t amount, Error *err) {
    uint64_t limit = policy_budget(&gateway->policy, item);
    if (amount <= limit - MIN(limit, spent))
        return 0;
    return fail(err, -EACCES,
                "that would exceed the task's budget of %" PRIu64 " %s%s; raise budget.%s in its policy",
                limit, item == BUDGET_REQUESTS ? "" : "bytes of ", budget_names[item], budget_names[item]);
}

int budget_check(const Gateway *gateway, BudgetItem item, uint64_t amount, Error *err) {
    return check(gateway, item, __atomic_load_n(&gateway->spent->of[item], __ATOMIC_RELAXED), amount, err);
}

/* Atomic, because the gateways of a sandbox's forks update the same counters. */
int budget_spend(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err) {
    uint64_t *count = &gateway->spent->of[item], spent = __atomic_load_n(count, __ATOMIC_RELAXED);
    int r;
    do
        r = check(gateway, item, spent, amount, err);
    while ((r == 0 || item == BUDGET_DOWNLOAD) &&
           !__atomic_compare_exchange_n(count, &spent, spent + amount, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED));
    return r;
}

int budget_begin(Gateway *gateway, uint64_t upload, Error *err) {
    TRY(budget_check(gateway, BUDGET_UPLOAD, upload, err));
    TRY(budget_check(gateway, BUDGET_DOWNLOAD, 1, err));
    return budget_spend(gateway, BUDGET_REQUESTS, 1, err);
}
