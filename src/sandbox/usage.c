#include "sandbox/usage.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/sandboxes.h"

enum {
    BATCH_SIZE = 64
};

/* The number at `index`, counting from 0, among the words after the last `mark` in one of a process's files.
 */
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

static uint64_t private_memory(int process) {
    return number_in(process, "status", "\nRssAnon:\t", 0) * KIB;
}

/* A copy of what the measuring thread needs, since the sandbox may change while it runs. */
typedef struct {
    int vmm;
    Folder folder;
    uint64_t saved;
} Subject;

static json_t *measure(const Subject *subject) {
    enum {
        USER_TICKS = 11,
        SYSTEM_TICKS = 12,
        BYTES_IN = 0,
        BYTES_OUT = 8
    };
    _close_ int process = subject->vmm < 0 ? -1 : open_process_folder(subject->vmm);
    uint64_t ticks =
        number_in(process, "stat", ")", USER_TICKS) + number_in(process, "stat", ")", SYSTEM_TICKS);
    BudgetUsage spent = store_read_budget_usage(&subject->folder);
    json_t *of_budget = json_object();
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
        json_object_set_new(of_budget, budget_names[item],
                            json_integer((json_int_t)(spent.of[item] & INT64_MAX)));
    return json_pack(
        "{sf, sI, sI, sI, sI, sI, so}", "cpu_seconds", (double)ticks / (double)sysconf(_SC_CLK_TCK),
        "memory_bytes", (json_int_t)private_memory(process), "disk_bytes",
        (json_int_t)store_disk_usage(&subject->folder), "saved_bytes", (json_int_t)subject->saved,
        "sent_bytes", (json_int_t)number_in(process, "net/dev", VM_TAP ":", BYTES_IN), "received_bytes",
        (json_int_t)number_in(process, "net/dev", VM_TAP ":", BYTES_OUT), "spent", of_budget);
}

typedef struct {
    Subject subjects[BATCH_SIZE];
    size_t count;
    json_t *usages;
} Batch;

static int measure_batch(void *argument) {
    const Batch *batch = argument;
    for (size_t i = 0; i < batch->count; i++)
        json_array_append_new(batch->usages, measure(&batch->subjects[i]));
    return 0;
}

void usage_survey_add(UsageSurvey *survey, Sandbox *sandbox) {
    if (survey->count == survey->capacity) {
        survey->capacity = 2 * survey->capacity + 1;
        survey->sandboxes = xrealloc(survey->sandboxes, survey->capacity, sizeof(Sandbox *));
    }
    survey->sandboxes[survey->count++] = sandbox_ref(sandbox);
}

int usage_survey_run(const UsageSurvey *survey, UsageVisitor visit, void *context) {
    for (size_t done = 0; done < survey->count; done += BATCH_SIZE) {
        Sandbox **sandboxes = survey->sandboxes + done;
        json_auto_t *usages = json_array();
        Batch batch = {.count = MIN(BATCH_SIZE, survey->count - done), .usages = usages};
        TRY(fiber_maybe_yield());
        for (size_t i = 0; i < batch.count; i++)
            batch.subjects[i] =
                (Subject){fcntl(sandboxes[i]->machine.vm.process, F_DUPFD_CLOEXEC, 0), sandboxes[i]->folder,
                          sandboxes[i]->saves.checkpoints + sandboxes[i]->saves.suspension};
        int r = fiber_offload(measure_batch, &batch);
        for (size_t i = 0; i < batch.count; i++)
            fd_close(&batch.subjects[i].vmm);
        TRY(r);
        for (size_t i = 0; i < batch.count; i++)
            visit(context, sandboxes[i], json_array_get(usages, i));
    }
    return 0;
}

void usage_survey_free(UsageSurvey *survey) {
    while (survey->count > 0)
        sandbox_unref(survey->sandboxes[--survey->count]);
    free(survey->sandboxes);
}
