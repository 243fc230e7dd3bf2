#include "gateway/budget.h"

#include <inttypes.h>
#include <sys/mman.h>

int budget_open(Gateway *gateway, int fd, Error *err) {
    Spending *spent = mmap(NULL, sizeof(Spending), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (spent == MAP_FAILED)
        return fail_errno(err, "cannot count what the sandbox sends");
    if (gateway->spent)
        munmap(gateway->spent, sizeof(Spending));
    gateway->spent = spent;
    return 0;
}

int budget_check(const Gateway *gateway, BudgetItem item, uint64_t amount, Error *err) {
    uint64_t limit = policy_budget(&gateway->policy, item);
    if (amount <= limit - MIN(limit, gateway->spent->of[item]))
        return 0;
    return fail(err, -EACCES,
                "that would exceed the task's budget of %" PRIu64 " %s%s; raise budget.%s in its policy",
                limit, item == BUDGET_REQUESTS ? "" : "bytes of ", budget_names[item], budget_names[item]);
}

int budget_spend(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err) {
    int r = budget_check(gateway, item, amount, err);
    if (r == 0 || item == BUDGET_DOWNLOAD)
        gateway->spent->of[item] += amount;
    return r;
}

int budget_begin(Gateway *gateway, uint64_t upload, Error *err) {
    TRY(budget_check(gateway, BUDGET_UPLOAD, upload, err));
    TRY(budget_check(gateway, BUDGET_DOWNLOAD, 1, err));
    return budget_spend(gateway, BUDGET_REQUESTS, 1, err);
}
