#include "member/budget_file.h"

#include <stddef.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"

/* The file is not mapped, since a gateway can write to it. */
LeasedBudget budget_file_read(int file) {
    LeasedBudget budget = {};
    return pread(file, &budget, sizeof(budget), 0) < (ssize_t)sizeof(BudgetUsage) ? (LeasedBudget){} : budget;
}

int budget_file_write(int file, size_t array, BudgetItem item, uint64_t count) {
    return write_all_at(file, (Str){(const char *)&count, sizeof(count)}, array + item * sizeof(count));
}

void budget_forfeit(const Sandbox *sandbox) {
    _close_ int file = open_at(AT_FDCWD, part_path(&sandbox->folder, PART_SPENT).path, O_RDWR, 0);
    const LeasedBudget budget = budget_file_read(file);
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
        if (budget.leased[item] > budget.spent.of[item])
            budget_file_write(file, offsetof(LeasedBudget, spent.of), item, budget.leased[item]);
}
