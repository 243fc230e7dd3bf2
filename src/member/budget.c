#include "member/budget.h"

#include <stddef.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/uplink.h"
#include "store/sandboxes.h"
#include "member/budget_file.h"

#define REFUSAL_MEMORY (500 * MSEC) /* so that a guest which is out of budget costs the fleet little */

/* Forks on one node share a file. */
static Lock leasing;

static uint64_t left_of(const LeasedBudget *budget, BudgetItem item, uint64_t limit) {
    uint64_t most = MIN(budget->leased[item], limit - MIN(limit, budget->elsewhere[item]));
    return most - MIN(most, budget->spent.of[item]);
}

static json_t *about(const Placement *placement) {
    return json_pack("{ss, sI}", "id", placement->id, "epoch", (json_int_t)placement->epoch);
}

static int lease_once(const Placement *placement, int file, BudgetItem item, uint64_t limit, uint64_t need,
                      Error *err) {
    TRY(lock_acquire(&leasing, NEVER));
    _locked_ Lock *held = &leasing;
    LeasedBudget budget = budget_file_read(file);
    uint64_t left = left_of(&budget, item, limit);
    if (left >= MAX(need, 1) && left >= budget.low[item])
        return 1;

    uint64_t own = MIN(MAX(budget.leased[item], budget.spent.of[item]), INT64_MAX);
    json_auto_t *reply = NULL;
    json_t *body = about(placement);
    json_object_set_new(body, "items",
                        json_pack("[{si, sI, sI, sI}]", "item", item, "change",
                                  (json_int_t)(own - MIN(own, budget.leased[item])), "limit",
                                  (json_int_t)limit, "need", (json_int_t)(need - MIN(need, left))));
    TRY(uplink_ask("server.budget", body, &reply, err));
    const json_t *lease = json_array_get(json_object_get(reply, "items"), 0);
    uint64_t before = json_u64(lease, "before"), granted = json_u64(lease, "granted");
    budget.leased[item] = own + granted;
    budget.elsewhere[item] = before - MIN(before, own);
    int r = budget_file_write(file, offsetof(LeasedBudget, elsewhere), item, budget.elsewhere[item])
                ?: budget_file_write(file, offsetof(LeasedBudget, leased), item, budget.leased[item])
                ?: budget_file_write(file, offsetof(LeasedBudget, low), item, granted ? left_of(&budget, item, limit) / 2 : 0);
    return r < 0 ? fail_code(err, r, "cannot write to %s", home_path())
                 : left_of(&budget, item, limit) >= need;
}

/* The family's other nodes are asked to give back theirs with no lock held here, as one may be asking the
 * same of us. */
int budget_lease(Sandbox *sandbox, BudgetItem item, uint64_t limit, uint64_t need, Error *err) {
    _placement_ Placement *placement = sandbox->placement ? placement_ref(sandbox->placement) : NULL;
    if (!placement)
        return 0;
    BudgetRefusal *last = &placement->budget_refusals[item];
    if (clock_now() < last->until && limit == last->limit && need >= last->need)
        return 0;
    if (placement->budget < 0)
        placement->budget = TRY(store_open_budget_usage(&sandbox->folder, err));
    int file = placement->budget;
    if (TRY(lease_once(placement, file, item, limit, need, err)))
        return 1;
    TRY(uplink_ask("server.reclaim_budget", about(placement), NULL, err));
    int is_enough = TRY(lease_once(placement, file, item, limit, need, err));
    if (!is_enough)
        *last = (BudgetRefusal){after(REFUSAL_MEMORY), limit, need};
    return is_enough;
}

/* A gateway counts first, and then reads the lease again. So whatever it spends under the old lease is seen
 * by the second read here. */
static int64_t shrink_lease(int file, BudgetItem item) {
    LeasedBudget before = budget_file_read(file);
    if (budget_file_write(file, offsetof(LeasedBudget, leased), item, before.spent.of[item]) < 0)
        return 0;
    uint64_t spent = MIN(MAX(before.spent.of[item], budget_file_read(file).spent.of[item]), INT64_MAX);
    budget_file_write(file, offsetof(LeasedBudget, leased), item, spent);
    budget_file_write(file, offsetof(LeasedBudget, low), item, 0);
    return (int64_t)spent - (int64_t)MIN(before.leased[item], INT64_MAX);
}

/* Or after a power cut the node could spend what it has given back. */
static int flush(void *file) {
    return fdatasync(*(int *)file) < 0 ? negative_errno() : 0;
}

void budget_give_back(const Placement *placement) {
    _locked_ Lock *held = lock_hold(&leasing);
    json_auto_t *items = json_array();
    _close_ int in_folder =
        open_at(AT_FDCWD, part_path(&placement->sandbox->folder, PART_SPENT).path, O_RDWR, 0);
    int file = in_folder >= 0 ? in_folder : placement->budget;
    for (BudgetItem item = 0; file >= 0 && item < BUDGET_COUNT; item++) {
        int64_t change = shrink_lease(file, item);
        if (change != 0)
            json_array_append_new(items, json_pack("{si, sI}", "item", item, "change", (json_int_t)change));
    }
    if (json_array_size(items) == 0 || fiber_offload(flush, &file) < 0)
        return;
    json_t *body = about(placement);
    json_object_set(body, "items", items);
    uplink_ask("server.budget", body, NULL, NULL);
}
