#include "sandbox/usage.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/sandboxes.h"

/* Counts words from 0, after the last `mark`. */
static uint64_t number_in(int process, const char *file, const char *mark, unsigned index) {
    _buf_ Buf text = {};
    read_file(process, file, 64 * KIB, &text);
    const char *last = NULL;
    for (const char *found = buf_cstr(&text); (found = strstr(found, mark)); found++)
        last = found + strlen(mark);

    Str rest = str_from(last), word;
    while (str_next(&rest, ' ', &word))
        if (word.len > 0 && index-- == 0)
            return str_number_after(word, STR(""));
    return 0;
}

uint64_t sandbox_private_memory(const Sandbox *sandbox) {
    _close_ int process = open_process_folder(sandbox->machine.vm.process);
    return number_in(process, "status", "\nRssAnon:\t", 0) * KIB;
}

json_t *sandbox_usage(const Sandbox *sandbox) {
    enum {
        USER_TICKS = 11,
        SYSTEM_TICKS = 12,
        BYTES_IN = 0,
        BYTES_OUT = 8
    };
    _close_ int process = open_process_folder(sandbox->machine.vm.process);
    uint64_t ticks =
        number_in(process, "stat", ")", USER_TICKS) + number_in(process, "stat", ")", SYSTEM_TICKS);
    Spending spent = store_read_spending(&sandbox->folder);
    json_t *of_budget = json_object();
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
        json_object_set_new(of_budget, budget_names[item],
                            json_integer((json_int_t)(spent.of[item] & INT64_MAX)));
    return json_pack(
        "{sf, sI, sI, sI, sI, sI, so}", "cpu_seconds", (double)ticks / (double)sysconf(_SC_CLK_TCK),
        "memory_bytes", (json_int_t)sandbox_private_memory(sandbox), "disk_bytes",
        (json_int_t)store_disk_usage(&sandbox->folder), "saved_bytes",
        (json_int_t)sandbox->saves.checkpoints + (json_int_t)sandbox->saves.suspension, "sent_bytes",
        (json_int_t)number_in(process, "net/dev", VM_TAP ":", BYTES_IN), "received_bytes",
        (json_int_t)number_in(process, "net/dev", VM_TAP ":", BYTES_OUT), "spent", of_budget);
}
