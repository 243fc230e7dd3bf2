#include "gateway/budget.h"

#include <inttypes.h>
#include <sys/mman.h>

#define SERVER_TIMEOUT (1 * MINUTE)
#define LEASE_POLL (100 * MSEC)
#define RETRY_TIME (1 * SEC)

#define LOAD(count) __atomic_load_n(&(count), __ATOMIC_SEQ_CST)

int budget_open(Gateway *gateway, int counters, int node_lease, Error *err) {
    LeasedBudget *budget = mmap(NULL, sizeof(LeasedBudget), PROT_READ | PROT_WRITE, MAP_SHARED, counters, 0);
    if (budget == MAP_FAILED)
        return fail_errno(err, "cannot count what the sandbox sends");
    if (gateway->budget)
        munmap(gateway->budget, sizeof(LeasedBudget));
    gateway->budget = budget;
    if (node_lease < 0 || gateway->node_lease)
        return 0;
    const NodeLease *lease = mmap(NULL, sizeof(NodeLease), PROT_READ, MAP_SHARED, node_lease, 0);
    if (lease == MAP_FAILED)
        return fail_errno(err, "cannot read the node's lease");
    gateway->node_lease = lease;
    return 0;
}

static bool is_leased(const Gateway *gateway, BudgetItem item) {
    return gateway->node_lease && policy_budget(&gateway->policy, item) != UINT64_MAX;
}

/* What may be spent in all, from this file. */
static uint64_t ceiling(const Gateway *gateway, BudgetItem item) {
    uint64_t limit = policy_budget(&gateway->policy, item);
    if (!is_leased(gateway, item))
        return limit;
    uint64_t elsewhere = LOAD(gateway->budget->elsewhere[item]), leased = LOAD(gateway->budget->leased[item]);
    return MIN(leased, limit - MIN(limit, elsewhere));
}

static uint64_t left(const Gateway *gateway, BudgetItem item) {
    uint64_t most = ceiling(gateway, item), spent = LOAD(gateway->budget->spent.of[item]);
    return most - MIN(most, spent);
}

static int refuse(const Gateway *gateway, BudgetItem item, Error *err) {
    return fail(err, -EACCES,
                "that would exceed the task's budget of %" PRIu64 " %s%s; raise budget.%s in its policy",
                policy_budget(&gateway->policy, item), item == BUDGET_REQUESTS ? "" : "bytes of ",
                budget_names[item], budget_names[item]);
}

/* Returns 1 if `need` was left at the moment that the server looked. */
static int lease_more(Gateway *gateway, BudgetItem item, uint64_t need, Error *err) {
    _message_ Message reply = {};
    json_t *body = json_pack("{si, sI, sI}", "item", item, "need", (json_int_t)MIN(need, INT64_MAX), "limit",
                             (json_int_t)MIN(policy_budget(&gateway->policy, item), INT64_MAX));
    int r = rpc_call(gateway->server, "budget", &(Message){.body = body}, &reply, SERVER_TIMEOUT, err);
    if (r < 0 && r != -ECANCELED)
        return fail_context(err, -EACCES, "cannot get more of the task's budget");
    return r ?: json_flag(reply.body, "is_enough");
}

int budget_check(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err) {
    for (bool may_be_more = true;;) {
        while (gateway->node_lease && !node_lease_holds(gateway->node_lease))
            TRY(fiber_sleep(LEASE_POLL));
        if (amount <= left(gateway, item))
            return 0;
        if (!is_leased(gateway, item) || !may_be_more)
            return refuse(gateway, item, err);
        may_be_more = TRY(lease_more(gateway, item, amount, err));
    }
}

/* Atomic, because the gateways of a sandbox's forks update the same counters. The ceiling is read once more
 * afterwards, as the server may just have lowered it to give a lease back. */
static bool try_to_count(const Gateway *gateway, BudgetItem item, uint64_t amount) {
    uint64_t *count = &gateway->budget->spent.of[item], spent = LOAD(*count), most = ceiling(gateway, item);
    if (amount > most - MIN(most, spent) || !__atomic_compare_exchange_n(count, &spent, spent + amount, false,
                                                                         __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        return false;
    if (amount == 0 || !is_leased(gateway, item) || spent + amount <= ceiling(gateway, item))
        return true;
    __atomic_fetch_sub(count, amount, __ATOMIC_SEQ_CST);
    return false;
}

static bool is_running_low(const Gateway *gateway, BudgetItem item) {
    return is_leased(gateway, item) && left(gateway, item) < LOAD(gateway->budget->low[item]);
}

int budget_spend(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err) {
    int r;
    while ((r = budget_check(gateway, item, amount, err)) == 0 && !try_to_count(gateway, item, amount)) {
    }
    if (r < 0 && item == BUDGET_DOWNLOAD)
        __atomic_fetch_add(&gateway->budget->spent.of[item], amount, __ATOMIC_SEQ_CST);
    if (is_running_low(gateway, item))
        cond_broadcast(&gateway->budget_changed);
    return r;
}

int budget_begin(Gateway *gateway, uint64_t upload, Error *err) {
    TRY(budget_check(gateway, BUDGET_UPLOAD, upload, err));
    TRY(budget_check(gateway, BUDGET_DOWNLOAD, 1, err));
    return budget_spend(gateway, BUDGET_REQUESTS, 1, err);
}

void budget_keep_leased(void *argument) {
    Gateway *gateway = argument;
    for (int r = 0; r != -ECANCELED;) {
        bool has_failed = false;
        for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
            if (is_running_low(gateway, item) || (is_leased(gateway, item) && left(gateway, item) == 0))
                has_failed |= lease_more(gateway, item, 0, NULL) < 0;
        r = has_failed ? fiber_sleep(RETRY_TIME) : cond_wait(&gateway->budget_changed, NEVER);
    }
}
