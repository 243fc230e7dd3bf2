#include "member/view.h"

#include "sandbox/command.h"
#include "store/sandboxes.h"

/* NULL for a live sandbox, whose view would otherwise change with every request. */
static json_t *describe_spending(const Sandbox *sandbox) {
    if (sandbox->state != SANDBOX_SUSPENDED && sandbox->state != SANDBOX_FAILED)
        return NULL;
    const BudgetUsage spent = store_read_budget_usage(&sandbox->folder);
    json_t *items = json_object();
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
        json_object_set_new(items, budget_names[item],
                            json_integer((json_int_t)(spent.of[item] & INT64_MAX)));
    return items;
}

json_t *sandbox_view(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    json_t *description = sandbox_describe(sandbox);
    json_object_set_new(description, "transfer", json_null());
    json_t *info =
        json_pack("{sI, sO*, sb, sb, sb, sb, si}", "expires", (json_int_t)spec->expires, "annotations",
                  json_object_get(spec->extensions, ANNOTATIONS_MEMBER), "running",
                  sandbox->state == SANDBOX_RUNNING || spec->is_moving, "builder", spec->is_builder, "helper",
                  spec->is_helper, "leased", spec->leased, "expiry", spec->expiry);
    return json_pack("{so, so, s{ss, so}, ss, sO*, sI, so*}", "description", description, "info", info,
                     "guest", "user", spec->user, "env", command_variables(sandbox), "port_secret",
                     spec->port_secret, "platform", spec->platform, "saved_bytes",
                     (json_int_t)sandbox->saves.checkpoints + (json_int_t)sandbox->saves.suspension, "spent",
                     describe_spending(sandbox));
}

json_t *sandbox_removal_time(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    usec_t end = sandbox_has_timeout(sandbox) || !spec->expires ? NEVER : spec->expires;
    if (spec->idle.remove && sandbox->state == SANDBOX_SUSPENDED)
        end = MIN(end, sandbox->last_active + spec->idle.remove);
    return end == NEVER ? NULL : json_integer((json_int_t)end);
}
